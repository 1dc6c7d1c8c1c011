"""`cumm.tensorview`, as far as spconv's voxel generators and fused activations need it."""

from __future__ import annotations

import enum
from types import SimpleNamespace
from typing import Any

import torch

__all__ = ["Tensor", "from_numpy", "gemm"]


class Activation(enum.Enum):
    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3


gemm = SimpleNamespace(Activation=Activation)


class Tensor:
    """A view of an array on the CPU or a GPU."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values

    @property
    def shape(self) -> list[int]:
        return list(self.values.shape)

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def size(self) -> int:
        return self.values.numel()

    @property
    def device(self) -> int:
        """-1 for the CPU, and 0 for a GPU."""
        return 0 if self.values.is_cuda else -1

    def dim(self, axis: int) -> int:
        return self.values.shape[axis]

    def empty(self) -> bool:
        return self.size == 0

    def clone(self) -> Tensor:
        return Tensor(self.values.clone())

    def cpu(self) -> Tensor:
        return Tensor(self.values.cpu())

    def cuda(self) -> Tensor:
        return Tensor(self.values.cuda())

    def numpy(self) -> Any:
        """A copy of the values."""
        return self.numpy_view().copy()

    def numpy_view(self) -> Any:
        return self.values.numpy()


def from_numpy(array: Any) -> Tensor:
    """A view of the array, or a copy of one that is read-only or not contiguous."""
    return Tensor(torch.from_numpy(array if array.flags.writeable and array.flags.c_contiguous else array.copy()))
