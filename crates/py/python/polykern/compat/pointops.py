"""Pointcept's `pointops`. Clouds are packed, an offset is the end of a cloud, and a missing neighbour is -1."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn

from .._rows import gather, scatter_add
from . import _pointnet
from ._pairs import Pairs

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]

# The squared distance of a missing neighbour, and that up to which a point is the query itself.
_FAR = 1e10
_SAME = 1e-5


def layout(offset: Tensor, new_offset: Tensor) -> dict[str, Tensor]:
    """The ends of the points' and the queries' clouds, as polykern's searches take them."""
    offsets = nn.functional.pad(offset, (1, 0))
    query_offsets = offsets if new_offset is offset else nn.functional.pad(new_offset, (1, 0))
    return {"offsets": offsets, "query_offsets": query_offsets}


def nearest(count: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor) -> tuple[Tensor, Tensor]:
    """`knn_query` with squared distances."""
    squared, idx = _pointnet.nearest(xyz, new_xyz, count, **layout(offset, new_offset))
    return idx, squared.clamp_(max=_FAR)


def in_shell(
    count: int, inner: float, outer: float, xyz: Tensor, new_xyz: Tensor, order: Tensor | None, **clouds: Tensor
) -> tuple[Tensor, Tensor]:
    """Indices and squared distances of points in a shell: the first in `order`, or else some from near to far."""
    if not inner < outer:
        raise ValueError(f"min_radius is {inner} and max_radius {outer}; make max_radius the larger")
    pairs = Pairs.within(xyz if order is None else xyz[order], new_xyz, max(outer, _SAME**0.5), **clouds)
    squared = pairs.squared()
    pairs = pairs.select((squared <= _SAME) | ((squared >= inner**2) & (squared < outer**2)))
    if order is None:
        by_distance = pairs.squared().argsort(stable=True)
        pairs = pairs.select(by_distance[pairs.query[by_distance].argsort(stable=True)])
    rows, spread = (pairs.point, True) if order is None else (order[pairs.point], False)
    return pairs.table(rows.int(), count, -1, spread=spread), pairs.table(pairs.squared(), count, _FAR, spread=spread)


def _queries(xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None) -> tuple[Tensor, Tensor]:
    return (xyz, offset) if new_xyz is None or new_offset is None else (new_xyz, new_offset)


def _required(name: str, value: Tensor | None) -> Tensor:
    if value is None:
        raise ValueError(f"{name} and idx are both None; give one of them")
    return value


def _widened(values: Tensor) -> Tensor:
    """The original's results are float32 under autocast too."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """The rows of each cloud's samples. `new_offset` says where these end in the result."""
    counts = [end - start for start, end in pairwise([0, *new_offset.tolist()])]
    return _pointnet.farthest_packed(xyz, [0, *offset.tolist()], counts)


def knn_query(
    nsample: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor | None = None, new_offset: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The indices and distances, `[m, nsample]`, of the points nearest to each of `new_xyz`, by default `xyz`."""
    idx, squared = nearest(nsample, xyz, offset, *_queries(xyz, offset, new_xyz, new_offset))
    return idx, squared.sqrt_()


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Points between the two radii, or at the query itself, evenly spaced in the order of their distances."""
    new_xyz, new_offset = _queries(xyz, offset, new_xyz, new_offset)
    idx, squared = in_shell(nsample, min_radius, max_radius, xyz, new_xyz, None, **layout(offset, new_offset))
    return idx, squared.sqrt_()


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `ball_query`, with a random choice of the points."""
    new_xyz, new_offset = _queries(xyz, offset, new_xyz, new_offset)
    shuffled = torch.randperm(len(xyz), device=xyz.device)
    order = shuffled[offset2batch(offset)[shuffled].argsort(stable=True)]
    idx, squared = in_shell(nsample, min_radius, max_radius, xyz, new_xyz, order, **layout(offset, new_offset))
    return idx, squared.sqrt_()


def grouping(idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False) -> Tensor:
    """`[m, k, C]`: the neighbours' features, if `with_xyz` after their positions relative to the query."""
    grouped = _widened(gather(feat, idx))
    if not with_xyz:
        return grouped
    relative = gather(xyz, idx) - (xyz if new_xyz is None else new_xyz).unsqueeze(1)
    return torch.cat([relative.masked_fill((idx < 0).unsqueeze(2), 0), grouped], 2)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """`[n, C]` at `[m, k]` gives `[m, k, C]`."""
    return _widened(gather(input, idx))


def interpolation(xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3) -> Tensor:
    """The features at `new_xyz`, from the `k` nearest of `xyz` weighted by inverse distance."""
    idx, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    features = _widened(feat)
    return _pointnet.interpolate_rows(features, idx, _pointnet.inverse_distance_weights(distances).to(features.dtype))


interpolation2 = interpolation


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    """`[n, k, C]`: each row of `input1` less its neighbours in `input2`."""
    return input1.unsqueeze(1) - grouping2(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """`[n, C]`: the sum of the neighbours' features plus `position`, with `weight`, `[n, k, W]`, repeated along C."""
    channels = position.shape[2]
    repeated = weight.repeat(1, 1, -(-channels // weight.shape[2]))[..., :channels]
    return ((grouping2(input, idx) + position) * repeated).sum(1)


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """`[m, G]`: for each edge and group, the weighted product of its query and key, which are `[n, G, C]`."""
    products = grouping2(query.flatten(1), index_target) * grouping2(key.flatten(1), index_refer)
    return (products.view(-1, *query.shape[1:]) * weight).sum(2)


def attention_fusion_step(weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor) -> Tensor:
    """`[n, G, C]`: for each target, the sum over its edges of `weight`, `[m, G]`, times the referred value."""
    messages = grouping2(value.flatten(1), index_refer).view(-1, *value.shape[1:]) * weight.unsqueeze(2)
    sums: Tensor = scatter_add(messages.flatten(1), index_target, size=len(value))
    return sums.view_as(value)


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`grouping` at `idx`, or else at the result of `knn_query`, and those indices."""
    if idx is None:
        if nsample is None:
            raise ValueError("nsample and idx are both None; give one of them")
        idx = knn_query(nsample, xyz, _required("offset", offset), new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`grouping` at `idx`, or else at the result of `ball_query`, and those indices."""
    if idx is None:
        if nsample is None or max_radio is None:
            raise ValueError(f"nsample is {nsample} and max_radio {max_radio}; give both, or idx")
        idx = ball_query(nsample, max_radio, min_radio, xyz, _required("offset", offset), new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor | None,
    feat: Tensor,
    idx: Tensor | None,
    offset: Tensor,
    new_offset: Tensor,
    dilation: int = 0,
    with_feat: bool = True,
    with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Like `knn_query_and_group`, skipping `dilation` neighbours after each one, or fewer in a small cloud."""
    if idx is None:
        found = knn_query(1 + (nsample - 1) * (dilation + 1), xyz, offset, new_xyz, new_offset)[0]
        last = ((found >= 0).sum(1, keepdim=True) - 1).clamp(min=0)
        idx = found.gather(1, torch.arange(nsample, device=found.device) * last // max(nsample - 1, 1))
    return (grouping(idx, feat, xyz, new_xyz, with_xyz), idx) if with_feat else idx


def offset2batch(offset: Tensor) -> Tensor:
    """The cloud of each point."""
    return torch.repeat_interleave(offset.long().diff(prepend=offset.new_zeros(1)))


def batch2offset(batch: Tensor) -> Tensor:
    """The end of each cloud."""
    return batch.bincount().cumsum(0, dtype=torch.int32)
