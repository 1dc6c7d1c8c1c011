"""A native function as a registered PyTorch operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter
from torch.utils.dlpack import from_dlpack

from .._arrays import adopt

_LIBRARY = torch.library.Library("polykern", "FRAGMENT")  # type: ignore[no-untyped-call]
_SINGLE_PRECISION = (torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int8, torch.int16, torch.uint16)


def real_dtype(*tensors: Tensor) -> torch.dtype:
    """The type in which these coordinates are computed, for fake results."""
    return torch.float32 if all(tensor.dtype in _SINGLE_PRECISION for tensor in tensors) else torch.float64


def no_second_derivative(_context: Any, *_gradients: Tensor) -> Any:
    """The `backward` of a gradient kernel, which would otherwise pass for a constant."""
    raise RuntimeError("this polykern operation has no second derivative; do not differentiate its gradient")


def _probe(name: str) -> Callable[[], object]:
    """A private function of PyTorch. In a release without it, every call takes the dispatcher."""
    return getattr(torch._C, name, lambda: True)


# Whether a dispatch mode, function mode, function transform or tracer needs to see the operator.
_in_dispatch_mode = _probe("_len_torch_dispatch_stack")
_in_function_mode = _probe("_is_torch_function_mode_enabled")
_in_transform = _probe("_are_functorch_transforms_active")
_in_trace = _probe("_is_tracing")


class Operator:
    """Registers `native` under `schema`, and calls it by the shortest way that is right.

    The dispatcher costs more than a small kernel, so plain tensors in eager mode go around it.
    `fake` makes empty results of the right shapes. `setup` and `backward` are those of
    `torch.library.register_autograd`; without them the results carry no gradient.
    """

    def __init__(
        self,
        schema: str,
        native: Callable[..., Any],
        fake: Callable[..., Any],
        *,
        setup: Callable[..., None] | None = None,
        backward: Callable[..., Any] | None = None,
    ) -> None:
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
        self.native = native
        self.registered = getattr(torch.ops.polykern, name).default
        self.tensor_arguments = {
            at: argument.name
            for at, argument in enumerate(self.registered._schema.arguments)
            if str(argument.type) in ("Tensor", "Optional[Tensor]")
        }
        self.differentiable = backward is not None
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, native, device)  # type: ignore[no-untyped-call]
        torch.library.register_fake(self.registered, fake, lib=_LIBRARY)
        if backward is None:
            _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
            return
        torch.library.register_autograd(self.registered, backward, setup_context=setup, lib=_LIBRARY)

        def forward(context: Any, *arguments: Any) -> Any:
            result = native(*arguments)
            if setup is not None:
                setup(context, arguments, result)
            return result

        members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self.recorded = type(name, (torch.autograd.Function,), members).apply  # type: ignore[attr-defined]

    def __call__(self, *arguments: Any) -> Any:
        if is_compiling():
            return self.registered(*self._with_tensors(arguments))
        if getattr(forward_ad, "_current_level", 0) >= 0:
            self._refuse_tangents(arguments)
        if _in_dispatch_mode() or _in_function_mode() or _in_transform() or _in_trace():
            return self.registered(*self._with_tensors(arguments))
        needs_gradient = foreign = False
        for at in self.tensor_arguments:
            value = arguments[at]
            if value is None:
                continue
            if type(value) is Tensor or type(value) is Parameter:
                needs_gradient = needs_gradient or value.requires_grad
            elif isinstance(value, Tensor):
                return self.registered(*self._with_tensors(arguments))
            else:
                foreign = True
        if needs_gradient and self.differentiable and torch.is_grad_enabled():
            return self.recorded(*(self._with_tensors(arguments) if foreign else arguments))
        return self.native(*arguments)

    def _refuse_tangents(self, arguments: tuple[Any, ...]) -> None:
        """PyTorch would take a missing forward-mode rule for a derivative of zero."""
        for at, name in self.tensor_arguments.items() if self.differentiable else ():
            value = arguments[at]
            if isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None:  # type: ignore[no-untyped-call]
                raise NotImplementedError(
                    f"{name} has a tangent, but polykern has no forward-mode derivatives; use backward()"
                )

    def _with_tensors(self, arguments: tuple[Any, ...]) -> list[Any]:
        """The arguments with lists and other libraries' arrays as tensors, on the device that they were on."""
        converted = list(arguments)
        for at, name in self.tensor_arguments.items():
            if converted[at] is not None and not isinstance(converted[at], Tensor):
                converted[at] = _as_tensor(name, converted[at])
        return converted


def _as_tensor(name: str, value: Any) -> Tensor:
    if is_compiling():
        return torch.as_tensor(value, device="cpu")
    array = adopt(name, value)
    if isinstance(array, Tensor):
        return array
    if hasattr(array, "__cuda_array_interface__"):
        # DLPack makes PyTorch's stream wait for CuPy's.
        return from_dlpack(array if min(array.strides, default=0) >= 0 else array.copy())
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has type {array.dtype}; give numbers")
    # PyTorch takes no negative strides, foreign byte order or read-only memory.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
