"""MSN's auction for the earth mover's distance (`emd`). Results go into arguments."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..._rows import gather
from ..msn import emdModule

__all__ = ["backward", "forward"]

_match = emdModule()


def forward(x: Tensor, y: Tensor, squared: Tensor, assignment: Tensor, *rest: Any) -> None:
    """`rest` is the auction's scratch tensors, which stay unused, and then `eps` and `iters`."""
    distances, partners = _match(x.detach(), y.detach(), *rest[-2:])
    squared.copy_(distances)
    assignment.copy_(partners)


def backward(x: Tensor, y: Tensor, out: Tensor, gradient: Tensor, assignment: Tensor) -> None:
    """Adds the gradient of `x` to `out`."""
    out.addcmul_(gradient.unsqueeze(2), x - gather(y, assignment), value=2)
