"""The point operations of `pyg_lib.ops`, and the operators `torch.ops.pyg` that PyG calls from version 2.8 on.

PyG uses whatever else it finds among these names, so they hold nothing that polykern lacks.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .. import _graphs
from .._operators import refuses, serves
from ._offset_operators import serve_searches

__version__ = "0.6.0"
__all__ = ["__version__", "fps", "grid_cluster", "knn", "nearest", "radius"]


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    """The rows of ceil(ratio * n) samples from each of the clouds that start at `ptr`."""
    rows: Tensor = torch.ops.pyg.fps(src, ptr, ratio, random_start)
    return rows


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """`[2, E]`: each row of `y` with its `k` nearest rows of `x`."""
    edges: Tensor = torch.ops.pyg.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)
    return edges


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """`[2, E]`: each row of `y` with the first rows of `x` nearer than `r`."""
    edges: Tensor = torch.ops.pyg.radius(x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index)
    return edges


def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    """For each row of `x`, the nearest row of `y` in the same cloud."""
    rows: Tensor = torch.ops.pyg.nearest(x, y, ptr_x, ptr_y)
    return rows


def grid_cluster(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    """The number of each point's cell, in a grid of cells of `size` that spans the points, or `start` to `end`."""
    cells: Tensor = torch.ops.pyg.grid_cluster(pos, size, start, end)
    return cells


@serves("pyg::fps", "samples")
def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    return _graphs.sample(_graphs.Side("src", src, ptr), ratio, random_start)


serve_searches("pyg")
serves("pyg::grid_cluster", "one for each point")(_graphs.grid_cells)
refuses("pyg_lib", "pyg", "dist_neighbor_sample", "hetero_neighbor_sample", "neighbor_sample", "random_walk")
