"""The private parts of PyTorch that make a small call quick. They are used only with releases that the tests cover.

With any other release, every call goes through the dispatcher and the public functions, which only costs time.
A call with NumPy arrays imports this too, so it must load beside any release.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
TESTED_RELEASES = [(2, 11)]
IS_TESTED = RELEASE in TESTED_RELEASES


class Shortcuts(NamedTuple):
    """What the native module calls in place of `torch.cuda.current_stream`, `torch.empty` and the like."""

    raw_stream: Callable[[int], int]
    current_device: Callable[[], int]
    empty_strided: Callable[..., torch.Tensor]
    allocate: Callable[[int, int], int]
    free: Callable[[int], None]


class Probes(NamedTuple):
    """What the native module asks, to learn whether a call may go around the dispatcher."""

    observers: tuple[Callable[[], object], ...]
    """Each tells whether some mode, transform or tracer is active."""
    forward_ad: ModuleType
    wrappers: tuple[Callable[[torch.Tensor], bool], ...]
    """Each tells whether a tensor only stands for values: a meta tensor, a batch of gradients as in
    `jacobian(vectorize=True)`, or one that has outlived a transform."""


_C: Any = torch._C
SHORTCUTS = (
    Shortcuts(
        _C._cuda_getCurrentRawStream,
        _C._cuda_getDevice,
        _C._dynamo.guards._empty_strided_cuda,
        _C._cuda_cudaCachingAllocator_raw_alloc,
        _C._cuda_cudaCachingAllocator_raw_delete,
    )
    if IS_TESTED and torch.version.cuda
    else None
)

PROBES = (
    Probes(
        (
            _C._len_torch_dispatch_stack,
            _C._is_torch_function_mode_enabled,
            _C._are_functorch_transforms_active,
            _C._is_tracing,
        ),
        forward_ad,
        (attrgetter("is_meta"), _C._functorch.is_legacy_batchedtensor, _C._functorch.is_functorch_wrapped_tensor),
    )
    if IS_TESTED
    else None
)


def bare_apply(function: Any) -> Any:
    """`apply` of an autograd function, without the Python steps that only `torch.func` needs."""
    return super(torch.autograd.Function, function).apply if IS_TESTED else function.apply
