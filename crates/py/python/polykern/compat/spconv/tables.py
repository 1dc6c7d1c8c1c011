"""`spconv.pytorch.tables`, `.identity` and `.spatial`: layers that branch, join and select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .core import SparseConvTensor
from .functional import sparse_add
from .modules import SparseModule

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "Identity", "JoinTable", "RemoveDuplicate"]


class _KeepsTheGrid:
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class Identity(_KeepsTheGrid, nn.Module):
    def forward(self, input: Any) -> Any:
        return input


class JoinTable(_KeepsTheGrid, SparseModule):
    """The channels of tensors that have the same sites, side by side."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_aligned(input), 1))


class AddTable(_KeepsTheGrid, SparseModule):
    """The sum of tensors that have the same sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _aligned(input)
        return input[0].replace_feature(sum(others, first))


class AddTableMisaligned(_KeepsTheGrid, SparseModule):
    """The sum of tensors that may have different sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """The list of what each of its modules makes of one input."""

    def add(self, module: nn.Module) -> ConcatTable:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        sites, places = x.indices.unique(dim=0, return_inverse=True)  # type: ignore[no-untyped-call]
        rows = torch.arange(len(places), device=places.device)
        return x.select_by_index(rows.new_full((len(sites),), len(rows)).scatter_reduce_(0, places, rows, "amin"))


def _aligned(tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    layouts = [(len(each.indices), each.batch_size, *each.spatial_shape) for each in tensors]
    if len(set(layouts)) != 1:
        raise ValueError(
            f"the inputs have {layouts} as (rows, batch_size, *spatial_shape); "
            "give tensors with the same sites, or use AddTableMisaligned"
        )
    return [each.features for each in tensors]
