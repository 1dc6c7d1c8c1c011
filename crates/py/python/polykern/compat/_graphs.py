"""What torch_cluster and pyg_lib share: samples and edge lists of packed clouds.

The sizes of the results depend on those of the clouds, so a call reads them from the GPU first. It checks its input
while it waits there anyway, and the usual call then needs no synchronisation after the search.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _fps, _neighbors

Offsets: TypeAlias = NDArray[np.int64]

# Asking the GPU for the number of clouds would be one more wait, so a call first assumes that there are no more.
_USUAL_CLOUDS = 512


class Clouds(NamedTuple):
    """Packed clouds: the argument's name, its rows `[N, D]`, and on the host the B + 1 offsets."""

    name: str
    points: Tensor
    offsets: Offsets

    @property
    def sizes(self) -> Offsets:
        return self.offsets[1:] - self.offsets[:-1]

    def extended(self, count: int) -> Clouds:
        """With empty clouds at the end, if it has fewer than `count`."""
        missing = count + 1 - len(self.offsets)
        return self._replace(offsets=np.pad(self.offsets, (0, missing), "edge")) if missing > 0 else self


def from_offsets(name: str, points: Tensor, ptr: Tensor | None) -> Clouds:
    """The clouds that start at the rows `ptr`. Without it there is one."""
    rows = _rows(name, points)
    if ptr is None:
        return Clouds(name, rows, np.array([0, len(rows)]))
    _expect_integers(f"the ptr of {name}", ptr)
    offsets = ptr.cpu().numpy().astype(np.int64, copy=False)
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != len(rows) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the ptr of {name} is {offsets}; it must rise from 0 to the number of points, {len(rows)}")
    return Clouds(name, rows, offsets)


def from_batch(name: str, points: Tensor, batch: Tensor | None, batch_size: int | None = None) -> Clouds:
    """The `batch_size` clouds whose numbers `batch` gives for each point. Without it there is one."""
    if batch is None:
        return from_offsets(name, points, None)
    rows, label = _rows(name, points), f"the batch of {name}"
    _expect_integers(label, batch)
    if len(batch) != len(rows):
        raise ValueError(f"{label} has {len(batch)} entries; give one for each of the {len(rows)} points")
    offsets = _first_rows(label, batch, _USUAL_CLOUDS if batch_size is None else batch_size)
    if batch_size is None and offsets[-1] < len(rows):
        offsets = _first_rows(label, batch, int(batch[-1]) + 1)
    if offsets[0] != 0 or offsets[-1] != len(rows):
        raise ValueError(f"{label} runs from {batch[0]} to {batch[-1]}; number the clouds from 0, and below batch_size")
    return Clouds(name, rows, offsets[: offsets.searchsorted(len(rows)) + 1] if batch_size is None else offsets)


def sharing_offsets(name: str, points: Tensor, other: Clouds) -> Clouds:
    """Clouds that have the same batch vector or offsets as `other`, which spares reading them again."""
    rows = _rows(name, points)
    if len(rows) != len(other.points):
        raise ValueError(f"{name} has {len(rows)} points and {other.name} has {len(other.points)}; give each its batch")
    return Clouds(name, rows, other.offsets)


def sample(clouds: Clouds, ratio: Tensor | float, random_start: bool) -> Tensor:
    """The rows of ceil(ratio * n) farthest points of each cloud."""
    # The count is rounded in the ratio's type, as in the originals, so that a model's shapes stay the same.
    if isinstance(ratio, Tensor):
        share = ratio.detach().to("cpu", torch.promote_types(ratio.dtype, torch.float32)).numpy().ravel()
    else:
        share = np.array([ratio], np.float32)
    sizes = clouds.sizes
    if len(share) not in (1, len(sizes)) or not ((share > 0) & (share <= 1)).all():
        raise ValueError(f"ratio is {ratio}; give a number above 0 and at most 1, or one for each cloud")
    counts = np.minimum(np.ceil(sizes.astype(share.dtype) * share).astype(np.int64), sizes)
    rows: Tensor = _fps.fps(clouds.points, counts, offsets=clouds.offsets, start="random" if random_start else 0)
    return rows


def nearest_edges(x: Clouds, y: Clouds, k: int, cosine: bool, loop: bool = True) -> Tensor:
    """`[2, E]`: each row of `y` with its `k` nearest rows of `x`. Without `loop`, `y` is `x` and none gets itself."""
    if k < 0:
        raise ValueError(f"k is {k}; give 0 or more")
    x, y = _aligned(x, y)
    available = x.sizes[y.sizes > 0] - (not loop)
    k = min(k, int(available.max(initial=0)))
    indices, squared = _search(x, y, k + (not loop), cosine)
    queries = torch.arange(len(indices), device=indices.device).unsqueeze(1)
    if not loop:
        # Only equal points with lower indices come before a point in its own list, and they may crowd it out.
        comes_before = (squared[:, :-1] == 0) & (indices[:, :-1] < queries)
        indices = torch.where(comes_before, indices[:, :-1], indices[:, 1:])
    edges: Tensor = indices.new_empty(2, *indices.shape)
    edges[0], edges[1] = queries, indices
    edges = edges.flatten(1)
    return edges if (available >= k).all() else edges[:, edges[1] >= 0]


def nearest_rows(x: Clouds, y: Clouds) -> Tensor:
    """For each row of `x`, the nearest row of `y`."""
    x, y = _aligned(x, y)
    if len(lonely := np.flatnonzero((x.sizes > 0) & (y.sizes == 0))):
        raise ValueError(f"cloud {lonely[0]} has points in {x.name} but none in {y.name}; give it one at least")
    indices: Tensor = _search(y, x, 1, cosine=False).indices
    return indices.squeeze(1)


def radius_edges(x: Clouds, y: Clouds, r: float, cap: int, ignore_same_index: bool) -> Tensor:
    """`[2, E]`: each row of `y` with the first `cap` rows of `x` that are nearer than `r`."""
    if cap < 0:
        raise ValueError(f"max_num_neighbors is {cap}; give 0 or more")
    x, y = _aligned(x, y)
    most = cap + ignore_same_index if cap < x.sizes.max(initial=0) else None
    indices, offsets = _neighbors.radius_search(x.points, y.points, r, max_neighbors=most, **_layout(x, y))
    queries = torch.repeat_interleave(offsets.diff(), output_size=len(indices))
    edges = torch.stack([queries, indices])
    if not ignore_same_index:
        return edges
    is_kept = queries != indices
    if most is not None:
        # A full list that lacks the point itself is one too long.
        place = is_kept.cumsum(0)
        is_kept &= place - torch.nn.functional.pad(place, (1, 0))[offsets][queries] <= cap
    return edges[:, is_kept]


def grid_cells(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    """The number of each point's cell in a regular grid, in which the first axis runs fastest."""
    points = _rows("pos", pos)
    for name, values in (("size", size), ("start", start), ("end", end)):
        if values is not None and values.numel() != points.shape[1]:
            raise ValueError(f"{name} has {values.numel()} values; give one for each of the {points.shape[1]} axes")
    if points.numel() == 0:
        return points.new_zeros(len(points), dtype=torch.int64)
    low, high = points.amin(0), points.amax(0)
    size, start, end = size.flatten(), low if start is None else start.flatten(), high if end is None else end.flatten()
    last = torch.div(end - start, size, rounding_mode="trunc")
    lows, highs, sizes, lasts = torch.stack([low, high, size, last]).tolist()
    if not all(map(math.isfinite, lows + highs)):
        raise ValueError("pos holds NaN or infinity; remove such points")
    if not (min(sizes) > 0 and min(lasts) >= 0 and math.prod(cell + 1 for cell in lasts) < 2**63):
        raise ValueError(
            f"size is {sizes}, from start {start.tolist()} to end {end.tolist()}; give sizes above 0, an end after "
            "the start, and fewer than 2**63 cells"
        )
    counts = last.long() + 1
    return (torch.div(points - start, size, rounding_mode="trunc").long() * (counts.cumprod(0) // counts)).sum(1)


def _rows(name: str, points: Tensor) -> Tensor:
    if points.ndim == 0:
        raise ValueError(f"{name} is a single number; give [N, D]")
    points = points.contiguous()
    return points if points.ndim == 2 else points.unsqueeze(1) if points.ndim == 1 else points.flatten(1)


def _expect_integers(label: str, vector: Tensor) -> None:
    if vector.ndim != 1 or vector.is_floating_point() or vector.is_complex():
        raise ValueError(f"{label} is {list(vector.shape)} of {vector.dtype}; give a vector of integers")


def _first_rows(label: str, batch: Tensor, count: int) -> Offsets:
    """The row at which each of the clouds 0 to `count` starts, in one transfer."""
    if count < 0:
        raise ValueError(f"batch_size is {count}; give the number of clouds")
    starts = torch.searchsorted(batch.contiguous(), torch.arange(count + 1, device=batch.device))
    found: Offsets = torch.cat([starts, (batch[1:] < batch[:-1]).sum(0, keepdim=True)]).cpu().numpy()
    if found[-1]:
        raise ValueError(f"{label} is not sorted; sort the points by their cloud")
    return found[:-1]


def _aligned(x: Clouds, y: Clouds) -> tuple[Clouds, Clouds]:
    """A batch vector does not show empty clouds at its end."""
    return x.extended(len(y.offsets) - 1), y.extended(len(x.offsets) - 1)


def _layout(x: Clouds, y: Clouds) -> dict[str, Any]:
    return {"offsets": x.offsets, "query_offsets": y.offsets} if len(x.offsets) > 2 else {}


def _search(x: Clouds, y: Clouds, k: int, cosine: bool) -> _neighbors.Neighbors:
    """A GPU marks bad points by NaN distances, which indices alone would hide, so they are refused first."""
    sides = [x] if x.points is y.points else [x, y]
    for name, points, _ in sides:
        if not math.isfinite(points.sum(dtype=torch.float32).item()) and not points.isfinite().all():
            raise ValueError(f"row {int((~points.isfinite()).nonzero()[0, 0])} of {name} holds NaN or infinity")
    rows = [side.points for side in sides]
    rows = _directions(rows) if cosine else rows
    return _neighbors.knn(rows[0], rows[-1], k, squared=True, **_layout(x, y))


def _directions(sides: list[Tensor]) -> list[Tensor]:
    """Unit vectors, whose distances rank as their angles do. A zero row gets an axis at right angles to all others."""
    sides = [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in sides]
    lengths = [torch.linalg.vector_norm(rows, dim=1, keepdim=True) for rows in sides]
    if all(each.all() for each in lengths):
        return [rows / each for rows, each in zip(sides, lengths, strict=True)]
    return [torch.cat([rows / (each + (each == 0)), each == 0], 1) for rows, each in zip(sides, lengths, strict=True)]
