"""torch_cluster under its own name: the drop-in's functions, and the operators `torch.ops.torch_cluster`."""

from __future__ import annotations

from torch import Tensor

from .. import _graphs
from .._operators import refuses, serves
from ..torch_cluster import *  # noqa: F403
from ..torch_cluster import __all__ as __all__
from ._offset_operators import serve_searches


@serves("torch_cluster::fps", "samples")
def _fps(src: Tensor, ptr: Tensor, ratio: Tensor, random_start: bool) -> Tensor:
    return _graphs.sample(_graphs.Side("src", src, ptr), ratio, random_start)


serve_searches("torch_cluster")
serves("torch_cluster::grid", "one for each point")(_graphs.grid_cells)
refuses("torch_cluster", "torch_cluster", "graclus", "neighbor_sampler", "random_walk")
