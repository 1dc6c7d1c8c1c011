"""The searches that `torch.ops.torch_cluster` and `torch.ops.pyg` both have. They mark clouds by offsets."""

from __future__ import annotations

from torch import Tensor

from .. import _graphs
from .._operators import serves


def serve_searches(namespace: str) -> None:
    serves(f"{namespace}::knn", "edges")(_knn)
    serves(f"{namespace}::radius", "edges")(_radius)
    serves(f"{namespace}::nearest", "one for each point")(_nearest)


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return _graphs.nearest_edges(*_pair(x, y, ptr_x, ptr_y), k, cosine)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    return _graphs.radius_edges(*_pair(x, y, ptr_x, ptr_y), r, max_num_neighbors, ignore_same_index)


def _nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    return _graphs.nearest_rows(*_pair(x, y, ptr_x, ptr_y))


def _pair(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> tuple[_graphs.Side, _graphs.Side]:
    return _graphs.Side("x", x, ptr_x), _graphs.Side("y", y, ptr_y)
