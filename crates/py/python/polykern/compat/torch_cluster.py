"""torch_cluster's sampling and neighbour search, on packed clouds with a batch vector."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _fps, _neighbors
from ._shared import only

__version__ = "1.6.3"
__all__ = ["__version__", "fps", "knn", "knn_graph", "radius", "radius_graph"]

_NOT_FINITE = -2


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """The rows of ceil(ratio * n) samples from each of `batch_size` clouds, which `batch` or `ptr` marks."""
    offsets = torch.as_tensor(_offsets(batch_size, batch=(src, batch))[0] if ptr is None else ptr).cpu()
    # The count is rounded in the ratio's type, as in the original, so that a model's shapes stay the same.
    share = (
        ratio.cpu() if isinstance(ratio, Tensor) else torch.tensor(0.5 if ratio is None else ratio, dtype=_real(src))
    )
    if not bool(((share > 0) & (share <= 1)).all()):
        raise ValueError(f"ratio is {ratio}; it must be above 0 and at most 1")
    sizes = offsets.diff()
    counts = (sizes.to(share.dtype) * share).ceil().long().minimum(sizes)
    rows: Tensor = _fps.fps(_rows(src), counts, offsets=offsets, start="random" if random_start else 0)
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
    return _edges(_nearest(x, y, k, batch_x, batch_y, cosine, batch_size))


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`[2, E]`: each row of `y` with the first rows of `x` nearer than `r`, within each of `batch_size` clouds."""
    return _edges(_within(x, y, r, batch_x, batch_y, max_num_neighbors, batch_size))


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
    """The edges between each point and its `k` nearest."""
    return _graph(_nearest(x, x, k + (not loop), batch, batch, cosine, batch_size), loop, flow)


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
    """The edges between each point and those nearer than `r`."""
    return _graph(_within(x, x, r, batch, batch, max_num_neighbors + (not loop), batch_size), loop, flow)


def _nearest(
    x: Tensor, y: Tensor, k: int, batch_x: Tensor | None, batch_y: Tensor | None, cosine: bool, batch_size: int | None
) -> Tensor:
    only("cosine", cosine, False)
    indices, distances = _neighbors.knn(_rows(x), _rows(y), k, **_layout(x, y, batch_x, batch_y, batch_size))
    # A GPU marks bad input by NaN distances, which a list of edges would leave out.
    neighbors: Tensor = indices.masked_fill(distances.isnan(), _NOT_FINITE)
    return neighbors


def _within(
    x: Tensor, y: Tensor, r: float, batch_x: Tensor | None, batch_y: Tensor | None, k: int, batch_size: int | None
) -> Tensor:
    neighbors: Tensor = _neighbors.ball_query(_rows(x), _rows(y), r, k, **_layout(x, y, batch_x, batch_y, batch_size))
    return neighbors


def _real(points: Tensor) -> torch.dtype:
    return torch.float64 if points.dtype == torch.float64 else torch.float32


def _rows(points: Tensor) -> Tensor:
    return points.detach().unsqueeze(1) if points.ndim == 1 else points.detach().flatten(1)


def _offsets(batch_size: int | None, **clouds: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """Each named batch vector as offsets, for the same number of clouds."""
    vectors = []
    for name, (points, batch) in clouds.items():
        if batch is None:
            batch = torch.zeros(len(points), dtype=torch.int64, device=points.device)
        elif batch.shape != (len(points),):
            raise ValueError(
                f"{name} has shape {list(batch.shape)}; give one entry for each of the {len(points)} points"
            )
        elif bool((batch.diff() < 0).any()):
            raise ValueError(f"{name} is not sorted; sort the points by their cloud")
        vectors.append(batch.contiguous())
    if batch_size is None:
        batch_size = 1 + max((int(vector[-1]) for vector in vectors if len(vector)), default=0)
    return [torch.searchsorted(vector, torch.arange(batch_size + 1, device=vector.device)) for vector in vectors]


def _layout(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> dict[str, Any]:
    if batch_x is None and batch_y is None:
        return {}
    offsets, query_offsets = _offsets(batch_size, batch_x=(x, batch_x), batch_y=(y, batch_y))
    return {"offsets": offsets.cpu(), "query_offsets": query_offsets.cpu()}


def _edges(neighbors: Tensor) -> Tensor:
    """The edges from each query to its neighbours. Counting them waits for the GPU, so bad input raises here."""
    is_bad = (neighbors == _NOT_FINITE).any(1)
    # The flag travels to the host before the count does, so that reading it needs no second wait.
    any_bad = is_bad.any().to("cpu", non_blocking=True)
    query, slot = (neighbors >= 0).nonzero(as_tuple=True)
    if any_bad:
        row = int(is_bad.nonzero()[0])
        raise ValueError(f"row {row} of y, or its cloud of x, holds NaN or infinity; remove such points")
    return torch.stack([query, neighbors[query, slot]])


def _graph(neighbors: Tensor, loop: bool, flow: str) -> Tensor:
    """Without `loop`, `neighbors` has one column more than is wanted, for the point itself."""
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow is {flow!r}; use 'source_to_target' or 'target_to_source'")
    if not loop:
        is_dropped = neighbors == torch.arange(len(neighbors), device=neighbors.device).unsqueeze(1)
        # Others can crowd a point out of its own list, and then the last of them is one too many.
        is_dropped[:, -1:] |= ~is_dropped.any(1, keepdim=True) & (neighbors[:, -1:] >= 0)
        neighbors = neighbors.masked_fill(is_dropped, -1)
    edges = _edges(neighbors)
    return edges.flip(0) if flow == "source_to_target" else edges
