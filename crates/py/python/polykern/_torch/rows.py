"""Gather as a PyTorch operator."""

from __future__ import annotations

from torch import Tensor

from .. import _native
from .operator import Operator


def _fake_gather(features: Tensor, indices: Tensor) -> Tensor:
    return features.new_empty((*indices.shape, features.shape[1]))


gather = Operator("gather(Tensor features, Tensor indices) -> Tensor", _native.gather, _fake_gather)
