"""A submanifold convolution in which the rows of a site have the same neighbours, but each is its own centre.

The rulebook links the first row of each site. Another row's result is that of the first, with one centre's product
exchanged for the other's. So the further work follows the number of those rows, and not of all.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ... import sparse
from ..._arrays import is_compiling
from ..._rows import invert_indices, scatter_add
from ..._torch import autocast
from ..._torch_internals import in_transform
from ...nn._sites import Kernel
from ...sparse import Rulebook


def centre_of(kernel: Kernel) -> int | None:
    """The offset at which a submanifold kernel reads its own site. An even, dilated kernel may pass over it."""
    offset = 0
    for size, gap in zip(kernel.kernel_size, kernel.dilation, strict=True):
        tap, rest = divmod(gap * (size - 1) // 2, gap)
        if rest:
            return None
        offset = offset * size + tap
    return offset


class OwnCentres:
    """The `rows` that repeat an earlier site, and the `firsts` of their sites."""

    def __init__(self, rules: Rulebook, first_rows: Tensor, centre: int) -> None:
        self.rules, self.centre = rules, centre
        self.rows = (first_rows != torch.arange(len(first_rows), device=first_rows.device)).nonzero()[:, 0]
        self.firsts = first_rows.index_select(0, self.rows)
        self.to_firsts = invert_indices(self.firsts, len(first_rows))

    def convolve(self, features: Tensor, weight: Tensor, bias: Tensor | None, options: dict[str, Any]) -> Any:
        factors: dict[str, Any] = {"features": features, "weight": weight, "bias": bias}
        autocast.cast(factors)
        # A transform or a tracer has to see the index tensors, which a function's context would hide.
        if is_compiling() or in_transform():
            return _convolve(**factors, own=self, options=options)[0]
        return _Convolve.apply(*factors.values(), self, options)  # type: ignore[no-untyped-call]

    def differences(self, features: Tensor, groups: int) -> Tensor:
        return _by_group(features.index_select(0, self.rows) - features.index_select(0, self.firsts), groups)

    def matrices(self, weight: Tensor, groups: int) -> Tensor:
        """A view of the weight at the centre, `[groups, out, in]`."""
        own = weight.flatten(1, -2).select(1, self.centre)
        return own if groups == 1 else own.view(groups, -1, own.shape[1])


def _by_group(rows: Tensor, groups: int) -> Tensor:
    """One group gets no axis, here or in `matrices`, since each view takes as long as a small kernel."""
    return rows if groups == 1 else rows.view(len(rows), groups, -1).transpose(0, 1)


def _as_rows(by_group: Tensor) -> Tensor:
    return by_group if by_group.ndim == 2 else by_group.transpose(0, 1).flatten(1)


def _convolve(features: Tensor, weight: Tensor, bias: Tensor | None, own: OwnCentres, options: Any) -> Any:
    """The result, and the differences of the centres."""
    groups, out = options["groups"], sparse.conv(features, weight, own.rules, bias=bias, **options)
    of_firsts, differences = _by_group(out.index_select(0, own.firsts), groups), own.differences(features, groups)
    exchanged = (torch.addmm if groups == 1 else torch.baddbmm)(of_firsts, differences, own.matrices(weight, groups).mT)
    return out.index_put_((own.rows,), _as_rows(exchanged)), differences


class _Convolve(torch.autograd.Function):
    """Autograd's own rules for these steps would each make or copy a gradient for all rows."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, own: OwnCentres, options: Any) -> Any:
        out, differences = _convolve(features, weight, bias, own, options)
        ctx.save_for_backward(features, weight, differences)
        ctx.own, ctx.options = own, options
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight, differences), own, options = ctx.saved_tensors, ctx.own, ctx.options
        groups, repeated = options["groups"], gradient.index_select(0, own.rows)
        merged = scatter_add(repeated, own.to_firsts, out=gradient.clone(memory_format=torch.contiguous_format))
        repeated = _by_group(repeated, groups)
        of_features = of_weight = None
        if ctx.needs_input_grad[0]:
            moved = _as_rows(repeated @ own.matrices(weight, groups))
            of_features = sparse.conv_input_gradient(merged, weight, own.rules, **options)
            of_features = scatter_add(-moved, own.to_firsts, out=of_features.index_put_((own.rows,), moved))
        if ctx.needs_input_grad[1]:
            of_weight = sparse.conv_weight_gradient(features, merged, own.rules, **options)
            if torch.is_grad_enabled():  # A second derivative has to lead back to the features.
                differences = own.differences(features, groups)
            own.matrices(of_weight, groups).add_(repeated.mT @ differences)
        return of_features, of_weight, gradient.sum(0) if ctx.needs_input_grad[2] else None, None, None
