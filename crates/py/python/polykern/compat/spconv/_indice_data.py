"""The entries of `indice_dict`: rulebooks, with the sites that they were built for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import sparse
from ..._rows import invert_indices
from ...nn._sites import Kernel, versions

Sizes = Sequence[int]


def get_deconv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, output_padding: Sizes
) -> list[int]:
    """Unlike PyTorch, spconv does not enlarge the grid for a dilated kernel."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(size - 1) * step + taps + extra - 2 * pad for size, taps, step, pad, extra in axes]


def _centre(kernel: Kernel, device: torch.device) -> tuple[int, Tensor] | None:
    """The offset at which a submanifold kernel reads its own site, and a mask of that part of a weight."""
    offset = 0
    for size, gap in zip(kernel.kernel_size, kernel.dilation, strict=True):
        tap, rest = divmod(gap * (size - 1) // 2, gap)
        if rest:  # An even, dilated kernel passes over it.
            return None
        offset = offset * size + tap
    return offset, torch.arange(math.prod(kernel.kernel_size), device=device).view(*kernel.kernel_size, 1) == offset


class IndiceData:
    """A rulebook, under spconv's names for its parts."""

    def __init__(
        self,
        indices: Tensor,
        spatial_shape: Sequence[int],
        kernel: Kernel,
        earlier: tuple[IndiceData, ...] = (),
        allow_repeats: bool = True,
    ) -> None:
        self.indices, self.spatial_shape, self.kernel = indices, list(spatial_shape), kernel
        self.version = versions(indices)
        self.earlier = earlier
        """What `IndiceDict.submanifold` held before a layer left these sites, for the layer that comes back."""
        out_shape = get_deconv_output_size(spatial_shape, *kernel[:5]) if kernel.transposed else None
        self.rules = sparse.rulebook(
            indices, spatial_shape, **kernel._asdict(), out_shape=out_shape, allow_repeats=allow_repeats
        )
        first_rows = self.rules.first_rows
        self.first_rows = None if first_rows is None else invert_indices(first_rows, len(first_rows))
        self.centre = _centre(kernel, indices.device) if kernel.submanifold and first_rows is not None else None
        self.is_subm = kernel.submanifold
        self.out_indices: Tensor = indices if self.is_subm else self.rules.out_coords
        self.out_spatial_shape = list(self.rules.out_shape)
        self.ksize, self.stride, self.padding, self.dilation = (list(sizes) for sizes in kernel[:4])

    def serves(self, indices: Tensor, spatial_shape: Sequence[int], kernel: Kernel) -> bool:
        return (
            self.indices is indices
            and self.kernel == kernel
            and self.spatial_shape == list(spatial_shape)
            and self.version == versions(indices)
        )

    @property
    def indice_pairs(self) -> Tensor:
        """`[2, K, P]`: for each offset, the input rows and the output rows that it links, and then -1."""
        inputs = self.rules.neighbors.T
        outputs = (inputs < 0).argsort(dim=1, stable=True)[:, : len(self.indices)]
        inputs = inputs.gather(1, outputs)
        return torch.stack([inputs, outputs.int().masked_fill(inputs < 0, -1)])

    @property
    def indice_pair_num(self) -> Any:
        """`[K]`: the number of pairs at each offset."""
        return (self.rules.neighbors >= 0).sum(0, dtype=torch.int32)


class IndiceDict(dict[str, IndiceData]):
    """The rulebooks by key. A layer never changes one of these, but gives its output another."""

    submanifold: tuple[IndiceData, ...] = ()
    """The submanifold rulebooks of the present sites, which layers share whatever their keys."""
