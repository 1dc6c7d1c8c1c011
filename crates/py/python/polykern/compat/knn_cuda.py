"""KNN_CUDA's neighbour search (`knn_cuda`), whose points are columns unless told otherwise."""

from __future__ import annotations

from torch import Tensor, nn

from .. import _neighbors
from ._shared import as_float, expect_axes

__version__ = "0.2"
__all__ = ["KNN", "__version__", "knn"]


def knn(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`[D, N]` and `[D, Q]` give the distances and indices, both `[k, Q]`, of each query's nearest points."""
    distances, indices = _search(ref.mT, query.mT, k)
    return distances.mT.contiguous(), indices.mT.contiguous()


class KNN(nn.Module):
    """`knn` for a batch. With `transpose_mode`, `[B, N, D]` and `[B, Q, D]` give `[B, Q, k]`."""

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k = k
        self.transpose_mode = transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        expect_axes("ref", ref, "B", *("ND" if self.transpose_mode else "DN"))
        return (_search if self.transpose_mode else knn)(ref, query, self.k)


def _search(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    # Callers index with the result, and would take -1 for the last point.
    if k > ref.shape[-2]:
        raise ValueError(f"k is {k}, but ref has {ref.shape[-2]} points; lower k, or check transpose_mode")
    indices, distances = _neighbors.knn(as_float("ref", ref.detach()), as_float("query", query.detach()), k)
    return distances, indices
