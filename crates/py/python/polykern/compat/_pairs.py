"""Lists of neighbours, for the extensions that choose among them by a rule of their own."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _neighbors


class Pairs(NamedTuple):
    """Queries with points near them, ordered by query."""

    query: Tensor
    point: Tensor
    step: Tensor
    """`[pairs, D]`: from the query to the point."""
    queries: int

    @classmethod
    def within(cls, points: Tensor, queries: Tensor, reach: float, **layout: Any) -> Pairs:
        """All pairs at most `reach` apart, by rising point. A few more come too, so that a test can be inclusive."""
        points, queries = points.detach(), queries.detach()
        point, offsets = _neighbors.radius_search(points, queries, reach * 1.001, **layout)
        query = torch.repeat_interleave(offsets.diff(), output_size=len(point))
        return cls(query, point, points[point] - queries[query], len(queries))

    def squared(self) -> Tensor:
        return self.step.square().sum(1)

    def select(self, chosen: Tensor) -> Pairs:
        """The pairs at a mask, or at indices that keep them ordered by query."""
        rows = chosen.nonzero()[:, 0] if chosen.dtype == torch.bool else chosen
        return Pairs(self.query[rows], self.point[rows], self.step[rows], self.queries)

    def offsets(self) -> Tensor:
        """Where each query's pairs start, and where the last end."""
        return torch.searchsorted(self.query, torch.arange(self.queries + 1, device=self.query.device))

    def first(self, count: int) -> Pairs:
        """At most `count` pairs of each query."""
        return self.select(torch.arange(len(self.query), device=self.query.device) - self.offsets()[self.query] < count)

    def table(self, values: Tensor, count: int, missing: float, *, spread: bool = False) -> Tensor:
        """`[queries, count]`: the values of each query's first pairs, or if `spread`, of evenly spaced ones."""
        offsets = self.offsets().unsqueeze(1)
        sizes, slots = offsets.diff(dim=0), torch.arange(count, device=offsets.device)
        ranks = slots * sizes.clamp(min=count) // count if spread else slots
        padded = torch.cat([values, values.new_full((1,), missing)])
        return padded[torch.where(ranks < sizes, offsets[:-1] + ranks, -1)]
