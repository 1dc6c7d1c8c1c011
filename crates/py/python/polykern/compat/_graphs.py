"""What torch_cluster and pyg_lib share: samples and edge lists of packed clouds.

The sizes of the results depend on those of the clouds, so a call reads them from the GPU first. The GPU idles from then
until the search starts. So one native call does both, and other work comes earlier or later.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _fps, _native
from .._operator import Arguments

_sample, _nearest, _within, _list_edges = (
    _native.Operation(f"graph_{name}").run for name in ("fps", "knn", "radius", "edges")
)
# A count beyond any cloud, to which one can still be added in 64 bits.
_MOST = 2**62


class Side(NamedTuple):
    """An argument's name and points. `ptr` marks its clouds, or else `batch` does, or else there is one."""

    name: str
    points: Tensor
    ptr: Tensor | None = None
    batch: Tensor | None = None
    batch_size: int | None = None


def sample(side: Side, ratio: Tensor | float, random_start: bool) -> Tensor:
    """The rows of ceil(ratio * n) farthest points of each cloud."""
    is_double = isinstance(ratio, Tensor) and ratio.dtype == torch.float64
    ratios = ratio.flatten().tolist() if isinstance(ratio, Tensor) else [ratio]
    if not all(0 < each <= 1 for each in ratios):
        raise ValueError(f"ratio is {ratio}; give a number above 0 and at most 1, or one for each cloud")
    seed = _fps._start("random", None, is_torch=True)[1] if random_start else None
    rows: Tensor = _sample({**_arguments("points", side), "ratios": ratios, "is_double": is_double, "seed": seed})[0]
    return rows


def nearest_edges(of_x: Side, of_y: Side, k: int, cosine: bool, loop: bool = True) -> Tensor:
    """`[2, E]`: each row of `y` with its `k` nearest rows of `x`. Without `loop`, `y` is `x` and none gets itself."""
    if k < 0:
        raise ValueError(f"k is {k}; give 0 or more")
    arguments = _pair(of_x, of_y)
    if cosine:
        roles = [role for role in ("points", "queries") if role in arguments]
        arguments.update(zip(roles, _directions([arguments[role] for role in roles]), strict=True))
    squared, indices, _, fewest = _nearest({**arguments, "k": min(k, _MOST) + (not loop), "least": int(not loop)})
    is_full = fewest >= indices.shape[1]
    if not loop:
        # Only equal points with lower indices come before a point in its own list, and they may crowd it out.
        queries = torch.arange(len(indices), device=indices.device).unsqueeze(1)
        comes_before = (squared[:, :-1] == 0) & (indices[:, :-1] < queries)
        indices = torch.where(comes_before, indices[:, :-1], indices[:, 1:])
    edges: Tensor = _list_edges({"indices": indices})[0]
    return edges if is_full else edges[:, edges[1] >= 0]


def nearest_rows(of_x: Side, of_y: Side) -> Tensor:
    """For each row of `x`, the nearest row of `y`."""
    _, indices, cloud, fewest = _nearest({**_pair(of_y, of_x), "k": 1, "least": 1})
    if fewest == 0:
        raise ValueError(f"cloud {cloud} has points in {of_x.name} but none in {of_y.name}; give it one at least")
    rows: Tensor = indices.squeeze(1)
    return rows


def radius_edges(of_x: Side, of_y: Side, r: float, cap: int, ignore_same_index: bool) -> Tensor:
    """`[2, E]`: each row of `y` with the first `cap` rows of `x` that are nearer than `r`."""
    if cap < 0:
        raise ValueError(f"max_num_neighbors is {cap}; give 0 or more")
    arguments = _pair(of_x, of_y)
    indices, offsets = _within({**arguments, "radius": r, "max_neighbors": min(cap, _MOST) + ignore_same_index})
    edges: Tensor = _list_edges({"indices": indices, "offsets": offsets})[0]
    if not ignore_same_index:
        return edges
    queries = edges[0]
    is_kept = queries != indices
    if cap < len(arguments["points"]):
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


def _pair(points: Side, queries: Side) -> Arguments:
    """The native arguments of a search. Queries that are the points are left out."""
    if points.points is queries.points and points.ptr is queries.ptr and points.batch is queries.batch:
        return _arguments("points", points)
    return {**_arguments("points", points), **_arguments("queries", queries)}


def _arguments(role: str, side: Side) -> Arguments:
    name, points, ptr, batch, batch_size = side
    rows = _rows(name, points)
    arguments = {role: rows, f"{role}_name": name, "batch_size": batch_size}
    if ptr is not None:
        arguments[f"{role}_ptr"] = _checked_ptr(name, rows.shape[0], ptr)
    elif batch is not None:
        _expect_integers(f"the batch of {name}", batch)
        if batch.shape[0] != rows.shape[0]:
            raise ValueError(
                f"the batch of {name} has {len(batch)} entries; give one for each of the {len(rows)} points"
            )
        if batch_size is not None and batch_size < 0:
            raise ValueError(f"batch_size is {batch_size}; give the number of clouds")
        arguments[f"{role}_batch"] = batch.to(rows.device)
    return arguments


def _checked_ptr(name: str, rows: int, ptr: Tensor) -> NDArray[np.int64]:
    _expect_integers(f"the ptr of {name}", ptr)
    offsets: NDArray[np.int64] = ptr.cpu().numpy().astype(np.int64, copy=False)
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"the ptr of {name} is {offsets}; it must rise from 0 to the number of points, {rows}")
    return offsets


def _directions(sides: list[Tensor]) -> list[Tensor]:
    """Unit vectors, whose distances rank as their angles do. A zero row gets an axis at right angles to all others."""
    sides = [rows.to(torch.promote_types(rows.dtype, torch.float32)) for rows in sides]
    lengths = [torch.linalg.vector_norm(rows, dim=1, keepdim=True) for rows in sides]
    if all(each.all() for each in lengths):
        return [rows / each for rows, each in zip(sides, lengths, strict=True)]
    return [torch.cat([rows / (each + (each == 0)), each == 0], 1) for rows, each in zip(sides, lengths, strict=True)]
