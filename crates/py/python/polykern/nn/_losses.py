"""The distances between shapes as losses."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from torch import Tensor, nn

from .._emd import emd
from .._neighbors import chamfer
from .._raster import polygon_dice

Reduction: TypeAlias = Literal["mean", "sum", "none"]


class _Loss(nn.Module):
    """Holds an operation's options, and reduces its result over the batch."""

    def __init__(self, reduction: Reduction, **options: Any) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction is {reduction!r}; use 'mean', 'sum' or 'none'")
        self.reduction = reduction
        self._options = options

    def _reduce(self, losses: Tensor) -> Tensor:
        if self.reduction == "none":
            return losses
        return losses.mean() if self.reduction == "mean" and losses.numel() else losses.sum()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in {**self._options, "reduction": self.reduction}.items())


class EMDLoss(_Loss):
    """The earth mover's distance as a loss: the `cost` of `polykern.emd`.

    Call it with two clouds, `[B, N, D]` and `[B, M, D]`, and optionally their `x_lengths` and `y_lengths`.

    Args:
        tolerance: How far the cost may lie above the optimum, as a share of it.
        squared: Whether squared distances are minimised.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for `[B]` losses.

    Example:
        >>> float(pk.nn.EMDLoss()(torch.tensor([[0.0], [4.0]]), torch.tensor([[5.0], [1.0]])))
        1.0
    """

    def __init__(self, *, tolerance: float = 0.05, squared: bool = False, reduction: Reduction = "mean") -> None:
        super().__init__(reduction, tolerance=tolerance, squared=squared)

    def forward(
        self, x: Tensor, y: Tensor, *, x_lengths: Tensor | None = None, y_lengths: Tensor | None = None
    ) -> Tensor:
        return self._reduce(emd(x, y, x_lengths=x_lengths, y_lengths=y_lengths, **self._options).cost)


class ChamferLoss(_Loss):
    """The Chamfer distance of `polykern.chamfer` as a loss.

    Call it with two clouds, `[B, N, D]` and `[B, M, D]`, and optionally their `x_lengths` and `y_lengths`.

    Args:
        squared: Whether each distance is squared before the mean is taken.
        norm: 2 for Euclidean distances, or 1 for sums of absolute differences.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for `[B]` losses.

    Example:
        >>> float(pk.nn.ChamferLoss()(torch.tensor([[0.0], [4.0]]), torch.tensor([[1.0]])))
        6.0
    """

    def __init__(self, *, squared: bool = True, norm: int = 2, reduction: Reduction = "mean") -> None:
        super().__init__(reduction, squared=squared, **({} if norm == 2 else {"norm": norm}))

    def forward(
        self, x: Tensor, y: Tensor, *, x_lengths: Tensor | None = None, y_lengths: Tensor | None = None
    ) -> Tensor:
        return self._reduce(chamfer(x, y, x_lengths=x_lengths, y_lengths=y_lengths, **self._options))


class PolygonDiceLoss(_Loss):
    """The Dice loss of `polykern.polygon_dice`.

    Call it with vertices, `[B, V, 2]`, target masks, `[B, height, width]`, and optionally the polygons' `lengths`.

    Args:
        inv_smoothness: The larger it is, the wider the blur around the outline.
        pixel_center: Where a pixel's centre lies within it.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for `[B]` losses.

    Example:
        >>> square = torch.tensor([[0.0, 0], [2, 0], [2, 2], [0, 2]])
        >>> float(pk.nn.PolygonDiceLoss(inv_smoothness=0.01)(square, torch.ones(2, 2)))
        0.0
    """

    def __init__(
        self, *, inv_smoothness: float = 1.0, pixel_center: float = 0.5, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction, inv_smoothness=inv_smoothness, pixel_center=pixel_center)

    def forward(self, vertices: Tensor, target: Tensor, *, lengths: Tensor | None = None) -> Tensor:
        return self._reduce(polygon_dice(vertices, target, lengths=lengths, **self._options))
