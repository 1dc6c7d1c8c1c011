"""`spconv.pytorch.functional`: convolution over lists of pairs, and sums of tensors with different sites."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._rows import scatter_add
from . import ops
from .core import SparseConvTensor
from .ops import indice_maxpool

__all__ = [
    "indice_conv",
    "indice_inverse_conv",
    "indice_maxpool",
    "indice_subm_conv",
    "sparse_add",
    "sparse_add_hash_based",
]


def indice_conv(features: Tensor, filters: Tensor, pairs: Tensor, counts: Tensor, outputs: int, *rest: Any) -> Tensor:
    """`ops.indice_conv`, whose arguments from `algo` on may follow."""
    return ops.indice_conv(features, filters, pairs, counts, outputs, False, False, *rest)


def indice_inverse_conv(features: Tensor, filters: Tensor, pairs: Tensor, *rest: Any) -> Tensor:
    """`indice_conv` from the pairs' outputs back to their inputs."""
    return indice_conv(features, filters, pairs.flip(0), *rest)


indice_subm_conv = indice_conv


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum at every site that one of the tensors has.

    If one of them has all those sites, the result keeps its order and its rulebooks. Otherwise the sites are sorted.
    """
    layouts = [(each.batch_size, *each.spatial_shape, each.features.shape[1]) for each in tens]
    if len(set(layouts)) != 1:
        raise ValueError(f"the tensors have {layouts} as (batch_size, *spatial_shape, channels); make them the same")
    ordered = sorted(tens, key=lambda each: -len(each.indices))
    largest = ordered[0]
    sites, places = torch.cat([each.indices for each in ordered]).unique(dim=0, return_inverse=True)  # type: ignore[no-untyped-call]
    sums = scatter_add(torch.cat([each.features for each in ordered]), places, size=len(sites))
    own = places[: len(largest.indices)]
    if len(own) == len(sites) == len(own.unique()):
        return largest.replace_feature(sums[own])
    return SparseConvTensor(sums, sites, largest.spatial_shape, largest.batch_size)


sparse_add_hash_based = sparse_add
