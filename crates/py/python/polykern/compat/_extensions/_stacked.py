"""Stacked batches: packed clouds, with the number of rows in each."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def offsets(counts: Tensor) -> Tensor:
    return nn.functional.pad(counts, (1, 0)).cumsum(0)


def layout(counts: Tensor, query_counts: Tensor) -> dict[str, Tensor]:
    """Both sides' clouds, as polykern's searches take them."""
    return {"offsets": offsets(counts), "query_offsets": offsets(query_counts)}


def for_each_query(values: Tensor, query_counts: Tensor, queries: int) -> Tensor:
    """`[queries, 1]`: the value of each query's cloud, as int32."""
    return torch.repeat_interleave(values.int(), query_counts, output_size=queries).unsqueeze(1)
