"""`spconv.pytorch.ops`: grid sizes, and rulebooks as lists of pairs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._rows import gather, scatter_add, scatter_reduce
from ...nn._axes import per_axis
from ...nn._sites import Kernel
from ._indice_data import IndiceData, Sizes, get_deconv_output_size
from .conv import activate
from .core import ConvAlgo

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "indice_conv",
    "indice_conv_backward",
    "indice_maxpool",
]


def get_conv_output_size(input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Any:
    """A kernel size of -1 covers its whole axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [
        1 if taps == -1 else (size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes
    ]


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs' sites, the pairs of rows that each offset links, `[2, K, P]`, and their numbers, `[K]`."""
    given = {
        "ksize": ksize,
        "stride": 1 if subm else stride,
        "padding": 0 if subm else padding,
        "dilation": dilation,
        "out_padding": out_padding if transpose else 0,
    }
    sizes: list[Any] = [per_axis(name, value, len(spatial_shape), 0) for name, value in given.items()]
    data = IndiceData(indices, spatial_shape, Kernel._make([*sizes, subm, transpose]), allow_repeats=False)
    return data.out_indices, data.indice_pairs, data.indice_pair_num


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
    bias: Tensor | None = None,
    act_alpha: float = 0.0,
    act_beta: float = 0.0,
    act_type: Any = None,
) -> Tensor:
    """A convolution over any pairs, with gradients. It copies a row for each pair, so the layers are faster."""
    inputs, outputs, counts = _listed(indice_pairs.flip(0) if inverse else indice_pairs)
    matrices = filters.flatten(1, -2).unbind(1)
    parts = zip(gather(features, inputs).split(counts), matrices, strict=True)
    sums = scatter_add(torch.cat([rows @ matrix.T for rows, matrix in parts]), outputs, size=num_activate_out)
    return activate(sums if bias is None else sums + bias, act_type, act_alpha)


def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    out_bp: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    inverse: bool = False,
    subm: bool = False,
    algo: ConvAlgo = ConvAlgo.Native,
    timer: Any = None,
) -> tuple[Tensor, ...]:
    """The gradients of `indice_conv` for `features` and `filters`."""
    features, filters = features.detach().requires_grad_(), filters.detach().requires_grad_()
    with torch.enable_grad():
        out = indice_conv(features, filters, indice_pairs, indice_pair_num, len(out_bp), inverse)
    return torch.autograd.grad(out, (features, filters), out_bp)


def indice_maxpool(features: Tensor, indice_pairs: Tensor, indice_pair_num: Tensor, num_activate_out: int) -> Any:
    """Max pooling over any pairs, with a gradient."""
    inputs, outputs, _ = _listed(indice_pairs)
    return scatter_reduce(gather(features, inputs), outputs, "max", size=num_activate_out)


def _listed(pairs: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """The inputs and the outputs of all pairs, offset by offset, and how many each offset has."""
    is_pair = pairs[0] >= 0
    inputs, outputs = pairs[:, is_pair]
    return inputs, outputs, is_pair.sum(1).tolist()
