"""torch_cluster's sampling, neighbour search and grid, on packed clouds with a sorted batch vector.

Each function only calls an operator, so that TorchScript can compile it. Those have a namespace of their own, because
the real library may be loaded too.
"""

from __future__ import annotations

import torch
from torch import Tensor

from . import _graphs
from ._operators import serves

__version__ = "1.6.3"
__all__ = ["__version__", "fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """The rows of ceil(ratio * n) samples from each of `batch_size` clouds, which `batch` or `ptr` marks."""
    if isinstance(ratio, Tensor):
        share = ratio
    else:
        real = torch.float64 if src.dtype == torch.float64 else torch.float32
        share = torch.tensor(0.5 if ratio is None else ratio, dtype=real, device="cpu")
    offsets: Tensor | None = None
    if isinstance(ptr, Tensor):
        offsets = ptr
    elif ptr is not None:
        offsets = torch.tensor(ptr, device="cpu")
    rows: Tensor = torch.ops.polykern_cluster.fps(src, batch, offsets, share, random_start, batch_size)
    return rows


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`[2, E]`: each row of `y` with its `k` nearest rows of `x`, within each of `batch_size` clouds."""
    # PyG looks for "batch_size" in the docstring to learn whether it may pass that.
    edges: Tensor = torch.ops.polykern_cluster.knn(x, y, k, batch_x, batch_y, cosine, batch_size, True)
    return edges


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """`[2, E]`: each row of `y` with the first rows of `x` nearer than `r`, within each of `batch_size` clouds."""
    edges: Tensor = torch.ops.polykern_cluster.radius(
        x, y, r, batch_x, batch_y, max_num_neighbors, batch_size, ignore_same_index
    )
    return edges


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`[2, E]`: the edges between each point and its `k` nearest."""
    return _directed(torch.ops.polykern_cluster.knn(x, x, k, batch, batch, cosine, batch_size, loop), flow)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`[2, E]`: the edges between each point and those nearer than `r`."""
    return _directed(radius(x, x, r, batch, batch, max_num_neighbors, num_workers, batch_size, not loop), flow)


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """For each row of `x`, the nearest row of `y` in the same cloud."""
    rows: Tensor = torch.ops.polykern_cluster.nearest(x, y, batch_x, batch_y)
    return rows


def grid_cluster(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    """The number of each point's cell, in a grid of cells of `size` that spans the points, or `start` to `end`."""
    cells: Tensor = torch.ops.polykern_cluster.grid(pos, size, start, end)
    return cells


def _directed(edges: Tensor, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow is '{flow}'; use 'source_to_target' or 'target_to_source'")
    return edges.flip(0) if flow == "source_to_target" else edges


def _pair(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> tuple[_graphs.Side, _graphs.Side]:
    return _graphs.Side("x", x, None, batch_x, batch_size), _graphs.Side("y", y, None, batch_y, batch_size)


@serves("polykern_cluster::fps", "samples")
def _fps(
    src: Tensor, batch: Tensor | None, ptr: Tensor | None, ratio: Tensor, random_start: bool, batch_size: int | None
) -> Tensor:
    return _graphs.sample(_graphs.Side("src", src, ptr, batch, batch_size), ratio, random_start)


@serves("polykern_cluster::knn", "edges")
def _knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    cosine: bool,
    batch_size: int | None,
    loop: bool,
) -> Tensor:
    return _graphs.nearest_edges(*_pair(x, y, batch_x, batch_y, batch_size), k, cosine, loop)


@serves("polykern_cluster::radius", "edges")
def _radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    cap: int,
    batch_size: int | None,
    ignore_same_index: bool,
) -> Tensor:
    return _graphs.radius_edges(*_pair(x, y, batch_x, batch_y, batch_size), r, cap, ignore_same_index)


@serves("polykern_cluster::nearest", "one for each point")
def _nearest(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None) -> Tensor:
    return _graphs.nearest_rows(*_pair(x, y, batch_x, batch_y, None))


serves("polykern_cluster::grid", "one for each point")(_graphs.grid_cells)
