"""What torch_cluster and pyg_lib share: samples and edge lists of packed clouds.

The sizes of the results depend on those of the clouds, so a call reads them from the GPU first. The GPU idles from then
until the search starts. So one kernel finds the sizes and checks the input, and other work comes earlier or later.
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


class Side(NamedTuple):
    """An argument's name and points. `ptr` marks its clouds, or else `batch` does, or else there is one."""

    name: str
    points: Tensor
    ptr: Tensor | None = None
    batch: Tensor | None = None
    batch_size: int | None = None


class _Clouds(NamedTuple):
    """Packed clouds: their rows `[N, D]`, and on the host the B + 1 offsets and the B sizes."""

    points: Tensor
    offsets: Offsets
    sizes: Offsets


def sample(side: Side, ratio: Tensor | float, random_start: bool) -> Tensor:
    """The rows of ceil(ratio * n) farthest points of each cloud."""
    # The count is rounded in the ratio's type, as in the originals, so that a model's shapes stay the same.
    if isinstance(ratio, Tensor):
        share = ratio.detach().to("cpu", torch.promote_types(ratio.dtype, torch.float32)).numpy().ravel()
    else:
        share = np.array([ratio], np.float32)
    are_shares = ((share > 0) & (share <= 1)).all()
    [(points, offsets, sizes)] = _read(side)
    if len(share) not in (1, len(sizes)) or not are_shares:
        raise ValueError(f"ratio is {ratio}; give a number above 0 and at most 1, or one for each cloud")
    counts = np.minimum(np.ceil(sizes.astype(share.dtype) * share).astype(np.int64), sizes)
    rows: Tensor = _fps.fps(points, counts, offsets=offsets, start="random" if random_start else 0)
    return rows


def nearest_edges(of_x: Side, of_y: Side, k: int, cosine: bool, loop: bool = True) -> Tensor:
    """`[2, E]`: each row of `y` with its `k` nearest rows of `x`. Without `loop`, `y` is `x` and none gets itself."""
    if k < 0:
        raise ValueError(f"k is {k}; give 0 or more")
    x, y = _read(of_x, of_y, must_be_finite=True)
    available = x.sizes[y.sizes.nonzero()].tolist()
    length = min(k + (not loop), max(available, default=0))
    indices, squared = _search(x, y, max(length, not loop), cosine)
    queries = torch.arange(len(indices), device=indices.device).unsqueeze(1)
    if not loop:
        # Only equal points with lower indices come before a point in its own list, and they may crowd it out.
        comes_before = (squared[:, :-1] == 0) & (indices[:, :-1] < queries)
        indices = torch.where(comes_before, indices[:, :-1], indices[:, 1:])
    edges: Tensor = indices.new_empty(2, *indices.shape)
    edges[0], edges[1] = queries, indices
    edges = edges.flatten(1)
    return edges if min(available, default=length) >= length else edges[:, edges[1] >= 0]


def nearest_rows(of_x: Side, of_y: Side) -> Tensor:
    """For each row of `x`, the nearest row of `y`."""
    x, y = _read(of_x, of_y, must_be_finite=True)
    if len(lonely := np.flatnonzero((x.sizes > 0) & (y.sizes == 0))):
        raise ValueError(f"cloud {lonely[0]} has points in {of_x.name} but none in {of_y.name}; give it one at least")
    indices: Tensor = _search(y, x, 1, cosine=False).indices
    return indices.squeeze(1)


def radius_edges(of_x: Side, of_y: Side, r: float, cap: int, ignore_same_index: bool) -> Tensor:
    """`[2, E]`: each row of `y` with the first `cap` rows of `x` that are nearer than `r`."""
    if cap < 0:
        raise ValueError(f"max_num_neighbors is {cap}; give 0 or more")
    x, y = _read(of_x, of_y)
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


def _read(*sides: Side, must_be_finite: bool = False) -> list[_Clouds]:
    """Equally many clouds for each side.

    A GPU's `knn` marks bad points by NaN distances, which indices alone would hide. `must_be_finite` refuses them.
    """
    first, last = sides[0], sides[-1]
    if first.points is last.points and first.ptr is last.ptr and first.batch is last.batch:
        return [_clouds(first, must_be_finite)] * len(sides)
    x, y = _clouds(first, must_be_finite), _clouds(last, must_be_finite)
    # A batch vector does not show empty clouds at its end.
    return [_extended(x, len(y.sizes)), _extended(y, len(x.sizes))]


def _clouds(side: Side, must_be_finite: bool) -> _Clouds:
    name, points, ptr, batch, batch_size = side
    rows = _rows(name, points)
    if ptr is None and batch is not None:
        offsets = _from_batch(name, rows, batch, batch_size)
    else:
        if must_be_finite:
            _surveyed(name, rows, None, 0)
        offsets = np.array([0, len(rows)]) if ptr is None else _from_ptr(name, len(rows), ptr)
    return _Clouds(rows, offsets, offsets[1:] - offsets[:-1])


def _from_ptr(name: str, rows: int, ptr: Tensor) -> Offsets:
    _expect_integers(f"the ptr of {name}", ptr)
    offsets: Offsets = ptr.cpu().numpy().astype(np.int64, copy=False)
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the ptr of {name} is {offsets}; it must rise from 0 to the number of points, {rows}")
    return offsets


def _from_batch(name: str, points: Tensor, batch: Tensor, batch_size: int | None) -> Offsets:
    label, rows = f"the batch of {name}", points.shape[0]
    _expect_integers(label, batch)
    if batch.shape[0] != rows:
        raise ValueError(f"{label} has {len(batch)} entries; give one for each of the {rows} points")
    if batch_size is not None and batch_size < 0:
        raise ValueError(f"batch_size is {batch_size}; give the number of clouds")
    batch = batch.to(points.device)
    offsets = _surveyed(name, points, batch, _USUAL_CLOUDS if batch_size is None else batch_size)
    if batch_size is None and offsets[-1] < rows:
        offsets = _surveyed(name, points, batch, int(batch[-1]) + 1)
    if offsets[0] != 0 or offsets[-1] != rows:
        raise ValueError(f"{label} runs from {batch[0]} to {batch[-1]}; number the clouds from 0, and below batch_size")
    return offsets[: offsets.searchsorted(rows) + 1] if batch_size is None else offsets


def _surveyed(name: str, points: Tensor, batch: Tensor | None, count: int) -> Offsets:
    """The row at which each of the clouds 0 to `count` starts, in one transfer. Bad input raises."""
    found: Offsets = _neighbors._survey(points, batch, count).cpu().numpy()
    if found[-2]:
        raise ValueError(f"the batch of {name} is not sorted; sort the points by their cloud")
    if found[-1]:
        raise ValueError(f"row {len(points) - found[-1]} of {name} holds NaN or infinity")
    return found[:-2]


def _extended(clouds: _Clouds, count: int) -> _Clouds:
    """With empty clouds at the end, if it has fewer than `count`."""
    added = (0, count - len(clouds.sizes))
    if added[1] <= 0:
        return clouds
    return _Clouds(clouds.points, np.pad(clouds.offsets, added, "edge"), np.pad(clouds.sizes, added))


def _layout(x: _Clouds, y: _Clouds) -> dict[str, Any]:
    return {"offsets": x.offsets, "query_offsets": y.offsets} if len(x.offsets) > 2 else {}


def _search(x: _Clouds, y: _Clouds, k: int, cosine: bool) -> _neighbors.Neighbors:
    rows = [x.points] if x.points is y.points else [x.points, y.points]
    rows = _directions(rows) if cosine else rows
    return _neighbors.knn(rows[0], rows[-1], k, squared=True, **_layout(x, y))


def _directions(sides: list[Tensor]) -> list[Tensor]:
    """Unit vectors, whose distances rank as their angles do. A zero row gets an axis at right angles to all others."""
    sides = [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in sides]
    lengths = [torch.linalg.vector_norm(rows, dim=1, keepdim=True) for rows in sides]
    if all(each.all() for each in lengths):
        return [rows / each for rows, each in zip(sides, lengths, strict=True)]
    return [torch.cat([rows / (each + (each == 0)), each == 0], 1) for rows, each in zip(sides, lengths, strict=True)]
