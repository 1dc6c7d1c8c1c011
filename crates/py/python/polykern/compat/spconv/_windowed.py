"""What convolutions and pooling share: a kernel, and finding or building its rulebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...nn._axes import per_axis
from ...nn._sites import Kernel
from ...sparse._rulebook import PerAxis
from ._indice_data import IndiceData, IndiceDict
from .core import ConvAlgo, SparseConvTensor
from .modules import SparseModule

_MOST_VOXELS = "max_num_voxels_during_training"


class Windowed(SparseModule):
    ndim: int
    output_padding: Sequence[int] = (0, 0, 0)
    subm = transposed = inverse = record_voxel_count = False

    def __init__(
        self,
        ndim: int,
        window: tuple[PerAxis, PerAxis, PerAxis, PerAxis],
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        if ndim > 3:
            raise NotImplementedError(
                f"{type(self).__name__} has {ndim} spatial axes, but polykern stands in for spconv here and has at "
                "most 3; fold an axis into the batch or the channels, or use spconv itself"
            )
        super().__init__(name)
        self.ndim = ndim
        self.kernel_size = list(per_axis("kernel_size", window[0], ndim, 1))
        self.stride = list(per_axis("stride", window[1], ndim, 1))
        self.padding = list(per_axis("padding", window[2], ndim, 0))
        self.dilation = list(per_axis("dilation", window[3], ndim, 1))
        self.indice_key = indice_key
        self.algo = ConvAlgo.Native if algo is None else algo
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
            self._register_load_state_dict_pre_hook(_start_the_count)  # type: ignore[no-untyped-call]

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the most outputs that a call has had."""
        return self._buffers.get(_MOST_VOXELS)

    def _kernel(self) -> Kernel:
        size, dilation = tuple(self.kernel_size), tuple(self.dilation)
        if self.subm:  # spconv ignores its stride and padding.
            return Kernel(size, (1,) * self.ndim, (0,) * self.ndim, dilation, (0,), True, False)
        extra = tuple(self.output_padding[: self.ndim]) if self.transposed else (0,)
        return Kernel(size, tuple(self.stride), tuple(self.padding), dilation, extra, False, self.transposed)

    def _follow(self, input: SparseConvTensor) -> tuple[IndiceData, SparseConvTensor]:
        """The layer's rulebook, and a tensor at its output sites whose features are still to be set."""
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"the input of {type(self).__name__} is a {type(input).__name__}; give a SparseConvTensor")
        key, known, output = self.indice_key, input.indice_dict, input.shadow_copy()
        data = input.find_indice_pair(key)
        shared: tuple[IndiceData, ...] = getattr(known, "submanifold", ())
        if self.inverse:
            if data is None or data.is_subm:
                raise ValueError(f"indice_key {key!r} names no earlier strided layer; give that layer's key")
            output.indices, output.spatial_shape, shared = data.indices, data.spatial_shape, data.earlier
        elif self.subm:
            request = input.indices, input.spatial_shape, self._kernel()
            if data is not None and data.serves(*request):
                return data, output
            # Without a version, a change of the indices in place would go unseen.
            found = [each for each in shared if each.version is not None and each.serves(*request)]
            data = found[0] if found else IndiceData(*request)
            shared = shared if found else (*[each for each in shared if each.indices is input.indices], data)
        else:
            data = IndiceData(input.indices, input.spatial_shape, self._kernel(), shared)
            output.indices, output.spatial_shape, shared = data.out_indices, data.out_spatial_shape, ()
            if (most := self.get_max_num_voxels()) is not None:
                most.clamp_(min=len(data.out_indices))
        output.indice_dict = passed_on = IndiceDict(known)
        passed_on.submanifold = shared
        if key is not None:
            passed_on[key] = data
        return data, output

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation"))


def _start_the_count(state: dict[str, Any], prefix: str, *_others: Any) -> None:
    """A checkpoint of a model that did not count still loads."""
    state.setdefault(prefix + _MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
