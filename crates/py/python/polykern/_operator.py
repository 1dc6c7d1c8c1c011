"""Declaring an operation. One typed function gives its Python signature, its PyTorch schema and its fake rule.

    @operator("image")
    def rasterize(vertices: Array, height: int, width: int, *, mode: str = "mask") -> Array:
        return empty(vertices, (*vertices.shape[:-2], height, width))

A call passes all arguments, by name, to the native operation of the same name. The function's body does not run then:
it states the shapes and types of the results, for `torch.compile` and for meta tensors. Nothing here imports PyTorch.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from . import _native, _torch
from ._arrays import Array, has_tensor, is_compiling, is_numpy

Arguments: TypeAlias = dict[str, Any]
Results: TypeAlias = tuple[Array, ...]
Declaration = TypeVar("Declaration", bound=Callable[..., Any])

# The ways that a call takes; see route.rs.
NO_TENSORS, PLAIN, RECORDED, DISPATCHED = range(4)


class SavedCall(dict[str, Any]):
    """What a gradient rule gets of the forward call: its arguments and the kept results, by name."""

    __slots__ = ("inputs", "needs_gradient")
    inputs: list[str]
    needs_gradient: tuple[bool, ...]

    @property
    def wanted(self) -> set[str]:
        """The arguments whose gradients are needed."""
        return set(compress(self.inputs, self.needs_gradient))


class Gradient(NamedTuple):
    """See `gradient_of`."""

    rule: Callable[..., dict[str, Array]]
    results: tuple[str, ...]
    keeps: tuple[str, ...] = ()
    shape_only: tuple[str, ...] = ()


@dataclass(eq=False)
class Operator:
    """See `operator`."""

    name: str
    fake: Callable[..., Any]
    signatures: list[Callable[..., Any]]
    """The typed functions whose parameters it takes."""
    results: tuple[str, ...] | None
    batches: Callable[[Arguments], bool] | None
    writes: str | None
    gradient: Gradient | None = None
    native: Callable[[Arguments], Results] = field(init=False)

    def __post_init__(self) -> None:
        self.native = _native.Operation(self.name).run

    def run(self, arguments: Arguments) -> Results:
        """All results for these arguments. One that is left out is None, and one too many does no harm."""
        if is_compiling():
            if has_tensor(*arguments.values()):
                return _torch.operators.REGISTERED[self.name].dispatch(arguments)
            return self.native(arguments)
        route = _native.route(arguments)
        if route == NO_TENSORS or (route == PLAIN and self.writes is None):
            return self.native(arguments)
        return _torch.operators.REGISTERED[self.name].run(route, arguments)


OPERATORS: list[Operator] = []


def first(_arguments: Arguments, results: Results) -> Array:
    return results[0]


def one_or_all(_arguments: Arguments, results: Results) -> Array:
    return results[0] if len(results) == 1 else results


def with_scalars(results: Results) -> Results:
    """The results, with NumPy's scalars in place of its arrays of no axes."""
    return tuple([part[()] for part in results]) if is_numpy(results[0]) else results


def operator(
    *results: str,
    prepare: Callable[[Arguments], None] | None = None,
    finish: Callable[[Arguments, Results], Any] = first,
    extends: Callable[..., Any] | None = None,
    batches: Callable[[Arguments], bool] | None = None,
    writes: str | None = None,
    is_gradient: bool = False,
) -> Callable[[Declaration], Declaration]:
    """Turns a declaration into the function that runs the operation.

    Args:
        results: The names of the results, in the native order. Give none if their number depends on the arguments.
        prepare: Checks and changes the arguments first.
        finish: Makes the function's value from the results. By default it is the first of them.
        extends: A typed function whose parameters the operation takes too, as `**keywords`.
        batches: Whether a call with these arguments would also take a batch axis on all its arrays, which spares
            `torch.vmap` a loop.
        writes: The argument that the operation changes in place. It then has no results.
        is_gradient: Whether it is a gradient's kernel, which has no derivative and must not pass for a constant.
    """

    def decorate(declaration: Declaration) -> Declaration:
        signatures: list[Callable[..., Any]] = [declaration, *([extends] if extends else [])]
        names = results if results or writes else None
        declared = Operator(declaration.__name__.lstrip("_"), declaration, signatures, names, batches, writes)
        if is_gradient:
            declared.gradient = Gradient(_no_second_derivative, results)
        OPERATORS.append(declared)
        return cast(Declaration, _as_function(declared, prepare, finish))

    return decorate


def run(function: Callable[..., Any], arguments: Arguments) -> Results:
    """`Operator.run` of a function that `operator` has made, with no `prepare` or `finish`."""
    return function.operator.run(arguments)  # type: ignore[attr-defined, no-any-return]


def gradient_of(
    function: Callable[..., Any], *, keeps: tuple[str, ...] = (), shape_only: tuple[str, ...] = ()
) -> Callable[[Declaration], Declaration]:
    """Makes `rule(call, ...)` the gradient of an operation. It returns the arguments' gradients by name.

    Its further parameters are named after the results that have a gradient, and get those gradients. `call` holds the
    arguments, and the results that it `keeps`. Of an argument in `shape_only` it holds just `<name>_shape`.
    """

    def decorate(rule: Declaration) -> Declaration:
        results = tuple(inspect.signature(rule).parameters)[1:]
        function.operator.gradient = Gradient(rule, results, keeps, shape_only)  # type: ignore[attr-defined]
        return rule

    return decorate


def has_no_batch_axis(*names: str) -> Callable[[Arguments], bool]:
    """The usual `batches`: the arrays of these names are `[N, D]`."""
    return lambda arguments: all(arguments[name].ndim == 2 for name in names)


def _no_second_derivative(_call: SavedCall, *_gradients: Array) -> dict[str, Array]:
    raise RuntimeError("this polykern operation has no second derivative; do not differentiate its gradient")


def _as_function(
    declared: Operator, prepare: Callable[[Arguments], None] | None, finish: Callable[[Arguments, Results], Any]
) -> Callable[..., Any]:
    parameters = inspect.signature(declared.fake).parameters.values()
    names = tuple(parameter.name for parameter in parameters)
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    positional = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    keywords_after = [frozenset(names[count:]) for count in range(positional + 1)]

    # `Signature.bind` takes longer than a small kernel.
    def function(*given: Any, **keywords: Any) -> Any:
        arguments = defaults.copy()
        for at, value in enumerate(given[:positional]):
            arguments[names[at]] = value
        is_wrong = len(given) > positional
        for name, value in keywords.items():
            is_wrong = is_wrong or name not in keywords_after[len(given)]
            arguments[name] = value
        if is_wrong or len(arguments) != len(names):
            declared.fake(*given, **keywords)  # Raises Python's own TypeError.
        if prepare is not None:
            prepare(arguments)
        return finish(arguments, declared.run(arguments))

    # `torch.compile` limits how often it compiles one code object, and tracebacks show its name.
    function.__code__ = function.__code__.replace(co_name=declared.fake.__name__)
    function.operator = declared  # type: ignore[attr-defined]
    return functools.update_wrapper(function, declared.fake)
