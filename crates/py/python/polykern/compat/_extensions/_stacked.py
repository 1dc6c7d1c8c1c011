"""Stacked batches: packed clouds, with the number of rows in each."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from ...nn._sites import versions


def offsets(counts: Tensor) -> Tensor:
    return nn.functional.pad(counts, (1, 0)).cumsum(0)


def layout(counts: Tensor, query_counts: Tensor) -> dict[str, Tensor]:
    """Both sides' clouds, as polykern's searches take them."""
    return {"offsets": offsets(counts), "query_offsets": offsets(query_counts)}


def for_each_query(values: Tensor, query_counts: Tensor, queries: int) -> Tensor:
    """`[queries, 1]`: the value of each query's cloud, as int32."""
    return torch.repeat_interleave(values.int(), query_counts, output_size=queries).unsqueeze(1)


class Clouds:
    """Where the clouds of a stacked batch and of its queries start."""

    def __init__(self, counts: Tensor, query_counts: Tensor, queries: int) -> None:
        self._counts, self._query_counts, self._queries = counts, query_counts, queries
        self.layout = layout(counts, query_counts)

    @cached_property
    def starts(self) -> Tensor:
        """`[queries, 1]`: the first row of each query's cloud."""
        return for_each_query(self.layout["offsets"][:-1], self._query_counts, self._queries)

    @cached_property
    def first_rows(self) -> Tensor:
        """The same, with -1 for a cloud that has no rows."""
        rows = self.layout["offsets"][:-1].masked_fill(self._counts == 0, -1)
        return for_each_query(rows, self._query_counts, self._queries)


def clouds(counts: Tensor, query_counts: Tensor, queries: int) -> Clouds:
    """A layer gives the same counts to about eight calls, and converting them takes longer than most of those."""
    changes = versions(counts, query_counts)
    if changes is None or (counts.is_cuda and torch.cuda.is_current_stream_capturing()):
        return Clouds(counts, query_counts, queries)
    stream = torch.cuda.current_stream(counts.device) if counts.is_cuda else None
    return _recent_clouds(counts, query_counts, queries, changes, stream)


@lru_cache(maxsize=16)
def _recent_clouds(counts: Tensor, query_counts: Tensor, queries: int, *_rest_of_key: Any) -> Clouds:
    return Clouds(counts, query_counts, queries)
