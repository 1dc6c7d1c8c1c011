"""mmcv's sigmoid focal loss in plain PyTorch. mmdetection calls it for GPU tensors, so most detectors need it."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..._shared import write_into


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    margins, _, factors = _terms(input, target, weight, gamma, alpha)
    write_into(output, -factors * logsigmoid(margins))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    margins, signs, factors = _terms(input, target, weight, gamma, alpha)
    slopes = gamma * margins.sigmoid() * logsigmoid(margins) - (-margins).sigmoid()
    write_into(grad_input, signs * factors * slopes)


def _terms(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """The logits of the right answers, the signs that gave them, and the factors of their cross-entropies."""
    is_target = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    signs = torch.where(is_target, 1.0, -1.0)
    margins = logits * signs
    factors = torch.where(is_target, alpha, 1 - alpha) * (-margins).sigmoid() ** gamma
    return margins, signs, factors * weight[target, None] if weight.numel() > 0 else factors
