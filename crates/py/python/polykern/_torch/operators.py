"""Registers every declared operation with PyTorch, and calls it by the shortest way that is right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._operator import DISPATCHED, OPERATORS, PLAIN, RECORDED, Arguments, Operator, Results
from .._torch_releases import HAS_OPERATORS, HAS_VMAP, in_forward_mode, in_transform
from .autograd import Autograd
from .schema import Schema
from .vmap import mapped

_LIBRARY: Any = torch.library.Library("polykern", "FRAGMENT")  # type: ignore[no-untyped-call]


class Registered:
    """An operation as the operator `torch.ops.polykern.<name>`."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.schema = operator, Schema(operator.signatures, operator.writes)
        self.has_one_result = operator.results is not None and len(operator.results) == 1
        self.autograd = operator.gradient and Autograd(operator, operator.gradient, self.schema, self.dispatch)
        if HAS_OPERATORS:
            self._register()

    def _register(self) -> None:
        operator, name, results = self.operator, self.operator.name, self.operator.results
        returns = "Tensor[]" if results is None else f"({', '.join(['Tensor'] * len(results))})"
        _LIBRARY.define(f"{name}({self.schema}) -> {returns}", tags=(torch.Tag.pt2_compliant_tag,))
        self.overload = getattr(torch.ops.polykern, name).default
        # For every backend, so that a sparse tensor, or one on another kind of device, gets polykern's own message.
        _LIBRARY.impl(name, self._kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(self.overload, self._fake, lib=_LIBRARY)
        if HAS_VMAP and operator.writes is None:
            torch.library.register_vmap(self.overload, self._vmap, lib=_LIBRARY)
        if self.autograd:
            backward = self.autograd.backward
            torch.library.register_autograd(self.overload, backward, setup_context=self._save, lib=_LIBRARY)
        else:
            _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")

    def run(self, route: int, arguments: Arguments) -> Results:
        """The dispatcher costs more than a small kernel, so plain tensors in eager mode go around it."""
        if route == DISPATCHED:
            return self._run_observed(arguments)
        if route == RECORDED and self.autograd and torch.is_grad_enabled():
            return self.autograd.record(self.autograd.direct, arguments)
        return self._run_native(arguments)

    def dispatch(self, arguments: Arguments) -> Results:
        if not HAS_OPERATORS:
            return self._run_unregistered(arguments)
        return self._as_tuple(self.overload(*self.schema.flatten(arguments)))

    def _run_observed(self, arguments: Arguments) -> Results:
        if self.operator.writes and arguments[self.operator.writes].is_neg():
            # The dispatcher can write to a lazily negated tensor only if the operator also returns it.
            return self._run_native(arguments)
        if self.autograd and in_forward_mode():
            self._refuse_tangents(arguments)
        if self.autograd and in_transform():
            return self.autograd.record(self.autograd.transformed, self.schema.with_tensors(arguments))
        return self.dispatch(arguments)

    def _run_unregistered(self, arguments: Arguments) -> Results:
        if in_transform():
            raise NotImplementedError(
                f"polykern needs PyTorch 2.4 or later for torch.func, and this is {torch.__version__}; use backward()"
            )
        return self.run(RECORDED if is_recording(*arguments.values()) else PLAIN, arguments)

    def _run_native(self, arguments: Arguments) -> Results:
        results = self.operator.native(arguments)
        if self.operator.writes:
            torch.autograd.graph.increment_version(arguments[self.operator.writes])
        return results

    def _refuse_tangents(self, arguments: Arguments) -> None:
        """PyTorch would take a missing forward-mode rule for a derivative of zero."""
        for name in self.schema.arrays:
            value = arguments.get(name)
            if isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None:  # type: ignore[no-untyped-call]
                raise NotImplementedError(
                    f"{name} has a tangent, but polykern has no forward-mode derivatives; use backward()"
                )

    def _as_tuple(self, returned: Any) -> Results:
        return (returned,) if self.has_one_result else tuple(returned or ())

    def _as_returned(self, results: Sequence[Any]) -> Any:
        if self.operator.results is None:
            return list(results)
        return results[0] if self.has_one_result else tuple(results) or None

    def _kernel(self, *flat: Any) -> Any:
        return self._as_returned(self._run_native(self.schema.by_name(flat)))

    def _fake(self, *flat: Any) -> Any:
        results = self.operator.fake(**self.schema.by_name(flat))
        return self._as_returned([results] if isinstance(results, Tensor) else results or ())

    def _vmap(self, info: Any, axes: Sequence[Any], *flat: Any) -> tuple[Any, Any]:
        results = mapped(self.operator, self.schema, self.dispatch, info.batch_size, axes, flat)
        return self._as_returned(results), self._as_returned([0] * len(results))

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        assert self.autograd
        arguments = self.schema.by_name(inputs)
        tensors = [name for name in self.schema.arrays if isinstance(arguments[name], Tensor)]
        self.autograd.save(ctx, arguments, tensors, self.schema.slot_names, self._as_tuple(output))


def is_recording(*values: Any) -> bool:
    """Whether autograd or a transform has to follow what is done with these values."""
    needs_gradient = any(getattr(value, "requires_grad", False) for value in values)
    return (needs_gradient and torch.is_grad_enabled()) or in_transform()


REGISTERED = {operator.name: Registered(operator) for operator in OPERATORS}
