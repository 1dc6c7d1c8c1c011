"""The entries of `indice_dict`: rulebooks, with the sites that they were built for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import sparse
from ..._rows import InvertedIndex, invert_indices
from ...nn._sites import Kernel, versions
from ._own_centres import OwnCentres, centre_of

Sizes = Sequence[int]


def get_deconv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, output_padding: Sizes
) -> list[int]:
    """Unlike PyTorch, spconv does not enlarge the grid for a dilated kernel."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(size - 1) * step + taps + extra - 2 * pad for size, taps, step, pad, extra in axes]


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
        self.has_repeats = self.rules.first_rows is not None
        self._first_rows: InvertedIndex | None = None
        self._own_centres: OwnCentres | None = None
        self.is_subm = kernel.submanifold
        self.out_indices: Tensor = indices if self.is_subm else self.rules.out_coords
        self.out_spatial_shape = list(self.rules.out_shape)
        self.ksize, self.stride, self.padding, self.dilation = (list(sizes) for sizes in kernel[:4])

    def first_rows(self) -> InvertedIndex:
        """If sites repeat, the first row with each row's site."""
        if self._first_rows is None:
            self._first_rows = invert_indices(self.rules.first_rows, len(self.indices))
        return self._first_rows

    def own_centres(self) -> OwnCentres | None:
        """What a submanifold convolution needs if sites repeat, unless its kernel has no centre."""
        first_rows, centre = self.rules.first_rows, centre_of(self.kernel)
        if self._own_centres is None and first_rows is not None and centre is not None:
            self._own_centres = OwnCentres(self.rules, first_rows, centre)
        return self._own_centres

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
