"""The private parts of PyTorch that make a small call quick. They are used only with releases that the tests cover.

With any other release, every call goes through the dispatcher and the public functions, which only costs time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

TESTED_RELEASES = [("2", "11")]
IS_TESTED = tuple(torch.__version__.split(".")[:2]) in TESTED_RELEASES


class Shortcuts(NamedTuple):
    """What the native module calls in place of `torch.cuda.current_stream` and `torch.empty`."""

    raw_stream: Callable[[int], int]
    current_device: Callable[[], int]
    empty_strided: Callable[..., torch.Tensor]


_C: Any = torch._C
SHORTCUTS = (
    Shortcuts(_C._cuda_getCurrentRawStream, _C._cuda_getDevice, _C._dynamo.guards._empty_strided_cuda)
    if IS_TESTED and torch.version.cuda
    else None
)

# These have no public form, and right results depend on them, so they are used with every release.
in_transform: Callable[[], bool] = _C._are_functorch_transforms_active
in_autocast: Callable[[], bool] = _C._is_any_autocast_enabled


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


if IS_TESTED:
    _dispatch_modes, _has_function_mode, _is_tracing = (
        _C._len_torch_dispatch_stack,
        _C._is_torch_function_mode_enabled,
        _C._is_tracing,
    )
    is_vectorized: Callable[[torch.Tensor], bool] = _C._functorch.is_legacy_batchedtensor
    """Whether a tensor is a batch of gradients, as in `jacobian(vectorize=True)`."""


def is_unobserved() -> bool:
    """Whether no mode, transform or tracer needs to see the operators that are called."""
    return IS_TESTED and not (
        _dispatch_modes() or _has_function_mode() or in_transform() or _is_tracing() or forward_ad._current_level >= 0
    )
