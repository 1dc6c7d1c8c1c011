"""An operation's gradient rule, in the three forms that PyTorch asks for: for the dispatcher, around it, and for
`torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor
from torch.autograd import Function

from .._operator import Arguments, Gradient, Operator, Results, SavedCall
from .._torch_internals import bare_apply
from .schema import Schema

_Call: TypeAlias = tuple[Arguments, list[str]]
"""A call's arguments, and the names of the tensors among them. PyTorch is given those tensors separately."""


class _Opaque:
    """Keeps `torch.func` from looking for tensors inside a call."""

    def __init__(self, call: _Call) -> None:
        self.arguments, self.names = call

    def with_tensors(self, tensors: Sequence[Tensor]) -> Arguments:
        return {**self.arguments, **dict(zip(self.names, tensors, strict=True))}


class Autograd:
    def __init__(
        self, operator: Operator, gradient: Gradient, schema: Schema, dispatch: Callable[[Arguments], Results]
    ) -> None:
        results = operator.results or ()
        self.rule, self.schema, self.shape_only = gradient.rule, schema, gradient.shape_only
        self.kept = [(name, results.index(name)) for name in gradient.keeps]
        self.varying = [results.index(name) for name in gradient.results]
        self.constant = [at for at in range(len(results)) if at not in self.varying]

        def direct(context: Any, call: _Call, *_tensors: Tensor) -> Results:
            arguments, names = call
            results = operator.native(arguments)
            self.save(context, arguments, names, ["", *names], results)
            return results

        def dispatched(call: _Opaque, *tensors: Tensor) -> Results:
            return dispatch(call.with_tensors(tensors))

        def set_up(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
            call, *tensors = inputs
            self.save(context, call.with_tensors(tensors), call.names, ["", *call.names], output)

        def function(**members: Any) -> Any:
            static = {name: staticmethod(member) for name, member in members.items()}
            return type(operator.name, (Function,), {**static, "generate_vmap_rule": "setup_context" in members})

        # `torch.func` needs `setup_context`, which costs every call several microseconds.
        self.direct = bare_apply(function(forward=direct, backward=self.backward))
        transformed = function(forward=dispatched, setup_context=set_up, backward=self.backward).apply
        self.transformed = lambda call, *tensors: transformed(_Opaque(call), *tensors)

    def record(self, apply: Callable[..., Results], arguments: Arguments) -> Results:
        """Runs the operation through `direct` or `transformed`."""
        names, tensors, has_others = [], [], False
        for name in self.schema.arrays:
            if isinstance(value := arguments.get(name), Tensor):
                names.append(name)
                tensors.append(value)
            elif value is not None:
                has_others = True
        if has_others:
            # The gradient needs other libraries' arrays as tensors, and its own copy of a list.
            arguments = self.schema.with_tensors(arguments)
            names = [name for name in self.schema.arrays if isinstance(arguments[name], Tensor)]
            tensors = [arguments[name] for name in names]
        return apply((arguments, names), *tensors)

    def save(self, context: Any, arguments: Arguments, tensors: list[str], inputs: list[str], results: Results) -> None:
        """Keeps what the rule needs. `tensors` names those arguments, and `inputs` what PyTorch asks gradients for."""
        plain, saved = arguments.copy(), {}
        for name in tensors:
            saved[name] = plain.pop(name)
        for name in self.shape_only:
            plain[name + "_shape"] = saved.pop(name).shape
        for name, at in self.kept:
            saved[name] = results[at]
        context.save_for_backward(*saved.values())
        context.call = plain, tuple(saved), inputs
        context.set_materialize_grads(False)
        if self.constant:
            context.mark_non_differentiable(*[results[at] for at in self.constant])

    def backward(self, context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        plain, saved, inputs = context.call
        incoming = [gradients[at] for at in self.varying]
        for gradient in incoming:
            if gradient is not None:
                call = SavedCall(plain)
                call.update(zip(saved, context.saved_tensors))  # noqa: B905
                call.inputs, call.needs_gradient = inputs, context.needs_input_grad
                return tuple(map(self.rule(call, *incoming).get, inputs))
        return (None,) * len(inputs)
