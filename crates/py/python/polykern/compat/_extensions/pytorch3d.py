"""`pytorch3d._C` within polykern's families, for a source tree of PyTorch3D that was never built."""

from __future__ import annotations

import torch
from torch import Tensor

from ... import _fps, _neighbors
from ..._operator import run
from ..._rows import gather, scatter_add
from .. import pytorch3d
from .._shared import is_padding

__all__ = [
    "ball_query",
    "gather_scatter",
    "knn_points_backward",
    "knn_points_idx",
    "packed_to_padded",
    "padded_to_packed",
    "sample_farthest_points",
]


def knn_points_idx(
    p1: Tensor, p2: Tensor, lengths1: Tensor, lengths2: Tensor, norm: int, K: int, version: int
) -> tuple[Tensor, Tensor]:
    found = pytorch3d.knn_points(p1.detach(), p2.detach(), lengths1, lengths2, norm, K)
    return found.idx, found.dists


def knn_points_backward(
    p1: Tensor, p2: Tensor, lengths1: Tensor, lengths2: Tensor, idx: Tensor, norm: int, grad_dists: Tensor
) -> tuple[Tensor, Tensor]:
    """A missing neighbour has the index 0 after `knn_points_idx`, and -1 after `ball_query`."""
    is_unused = is_padding(lengths1, idx.shape[1]).unsqueeze(2) | is_padding(lengths2, idx.shape[2]).unsqueeze(1)
    call = {"points": p2, "queries": p1, "k": idx.shape[2], "lengths": lengths2, "query_lengths": lengths1}
    # The native gradient takes a query without any neighbour for bad input, so an empty ball gets one of no weight.
    found = {"indices": idx.clamp(min=0).masked_fill_(is_unused, -1), "gradient": grad_dists.masked_fill(idx < 0, 0)}
    of_p2, of_p1 = run(_neighbors._knn_backward, {**call, **found, "squared": True, "norm": norm})
    return of_p1, of_p2


def ball_query(
    p1: Tensor, p2: Tensor, lengths1: Tensor, lengths2: Tensor, K: int, radius: float, skip_outside_cube: bool = False
) -> tuple[Tensor, Tensor]:
    found = pytorch3d.ball_query(p1.detach(), p2.detach(), lengths1, lengths2, K, radius)
    return found.idx, found.dists


def sample_farthest_points(points: Tensor, lengths: Tensor, K: Tensor, start_idxs: Tensor, max_K: int = -1) -> Tensor:
    """`max_K`, if it is known, spares reading `K` from the GPU."""
    indices: Tensor = _fps.fps(points, K if max_K < 0 else max_K, lengths=lengths, start=start_idxs)
    return indices if max_K < 0 else indices.masked_fill_(is_padding(K, indices.shape[1]), -1)


def packed_to_padded(inputs: Tensor, first_idxs: Tensor, max_size: int) -> Tensor:
    padded: Tensor = gather(inputs, _packed_rows(first_idxs, len(inputs), max_size))
    return padded


def padded_to_packed(inputs: Tensor, first_idxs: Tensor, num_inputs: int) -> Tensor:
    packed: Tensor = scatter_add(inputs, _packed_rows(first_idxs, num_inputs, inputs.shape[1]), size=num_inputs)
    return packed


def gather_scatter(input: Tensor, edges: Tensor, directed: bool, backward: bool) -> Tensor:
    """Adds the row of each edge's second vertex to its first, or the reverse if `backward`, or both."""
    targets, sources = (edges.flip(1) if backward else edges).unbind(1) if directed else (edges, edges.flip(1))
    sums: Tensor = scatter_add(gather(input, sources), targets, size=len(input))
    return sums


def _packed_rows(first_rows: Tensor, total: int, width: int) -> Tensor:
    """`[B, width]`: the packed row of each padded one, or -1."""
    rows = first_rows.unsqueeze(1) + torch.arange(width, device=first_rows.device)
    ends = torch.nn.functional.pad(first_rows[1:], (0, 1), value=total)
    return rows.masked_fill(rows >= ends.unsqueeze(1), -1)
