"""Earth mover's distance between point clouds."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import _native, _torch
from ._arrays import Array, adopt, has_tensor

# Points that `emd_matrix` matches between two reports of progress: a second's worth or less.
_POINTS_A_STEP_ON_GPU = 1 << 24
_POINTS_A_STEP_ON_CPU = 1 << 19
_BAR_WIDTH = 30


class Matching(NamedTuple):
    """The result of `emd`. The batch axis is there if the clouds have one."""

    cost: Array
    """`[B]`: the mean distance of the matched pairs, or 0 if a cloud is empty."""
    assignment: Array
    """`[B, n]`: the row of `y` that each row of `x` is matched with, or -1."""
    distances: Array
    """`[B, n]`: the distance to that row, or 0."""
    lower_bound: Array
    """`[B]`: no matching costs less."""
    converged: Array
    """`[B]`: whether the cost is within the tolerance of the bound."""

    def __repr__(self) -> str:
        try:
            costs, bounds, converged = (x.reshape(-1).tolist() for x in (self.cost, self.lower_bound, self.converged))
        except Exception:  # fake, meta and vmapped tensors have no values, and a tree map can put anything here
            return f"Matching(cost={self.cost!r}, lower_bound={self.lower_bound!r}, converged={self.converged!r})"
        pairs = len(costs)
        if pairs == 0:
            return "Matching(no pairs)"
        figures = f"cost {sum(costs) / pairs:.6g}, lower bound {sum(bounds) / pairs:.6g}"
        if self.cost.ndim == 0:
            return f"Matching({figures}, {'converged' if converged[0] else 'not converged'})"
        return f"Matching({pairs} pairs, mean {figures}, {sum(converged)} converged)"


def emd(
    x: Array,
    y: Array,
    *,
    tolerance: float = 0.05,
    squared: bool = False,
    x_lengths: Array | None = None,
    y_lengths: Array | None = None,
) -> Matching:
    """Matches `x`, `[B, n, D]`, with `y`, `[B, m, D]`: every point of the smaller cloud gets a partner of its own.

    Up to rounding, `lower_bound <= optimum <= cost <= (1 + tolerance) * lower_bound`, so `tolerance=0` gives an
    optimal matching. With `squared`, squared distances are minimised and reported. `x_lengths` and `y_lengths` mark
    the used rows of padded clouds. `cost` and `distances` have gradients for both clouds.
    """
    arguments = (x, y, x_lengths, y_lengths, tolerance, squared)
    if has_tensor(x, y):
        return Matching(*_torch.emd.emd(*arguments))
    return Matching(*(part[()] if isinstance(part, np.ndarray) else part for part in _native.emd(*arguments)))


def emd_matrix(
    a: Array,
    b: Array,
    *,
    tolerance: float = 0.05,
    squared: bool = False,
    a_lengths: Array | None = None,
    b_lengths: Array | None = None,
    progress: bool | Callable[[int, int], object] = True,
) -> Array:
    """The cost of `emd` between each cloud of `a`, `[A, n, D]`, and each of `b`, `[B, m, D]`: `[A, B]`, no gradient.

    A call that takes more than a second draws a bar on stderr. `progress` may instead be a function of the pairs done
    and all pairs. Either way the call waits for the GPU as it goes; with `progress=False` it does not.
    """
    solve: Callable[..., Array] = _native.emd_matrix
    if has_tensor(a, b):
        solve = _torch.emd.emd_matrix
        if sys.modules["torch"].compiler.is_compiling():
            progress = False
    if not progress:
        return solve(a, b, a_lengths, b_lengths, tolerance, squared)

    a, b = adopt("a", a), adopt("b", b)
    a_lengths = None if a_lengths is None else adopt("a_lengths", a_lengths)
    if a.ndim != 3 or b.ndim != 3 or a.shape[2] != b.shape[2]:
        return solve(a, b, a_lengths, b_lengths, tolerance, squared)  # Raises, with the whole shapes.
    # With no columns this does no work, but checks all of `a`, so that errors come first and name the right item.
    solve(a, b[:0], a_lengths, None, tolerance, squared)
    on_cpu = isinstance(a, np.ndarray) or getattr(a, "is_cpu", False)
    points_a_row = max(1, len(b) * max(a.shape[1], b.shape[1]))
    step = max(1, (_POINTS_A_STEP_ON_CPU if on_cpu else _POINTS_A_STEP_ON_GPU) // points_a_row)
    report = progress if callable(progress) else _Bar()
    parts = []
    for first in range(0, max(1, len(a)), step):
        rows = slice(first, first + step)
        parts.append(solve(a[rows], b, None if a_lengths is None else a_lengths[rows], b_lengths, tolerance, squared))
        parts[-1][:1, :1].tolist()
        report(min(first + step, len(a)) * len(b), len(a) * len(b))
    return sys.modules["torch"].cat(parts) if has_tensor(parts[0]) else np.concatenate(parts)


class _Bar:
    """A progress bar that stays hidden for the first second."""

    def __init__(self) -> None:
        self.started = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        elapsed = time.monotonic() - self.started
        if elapsed < 1 or done == 0:
            return
        bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH)
        line = f"\r[{bar}] {done:,} of {total:,} pairs, {elapsed * (total - done) / done:.0f} s left "
        print(line, end="\n" if done == total else "", file=sys.stderr, flush=True)
