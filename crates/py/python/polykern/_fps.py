"""Farthest point sampling."""

from __future__ import annotations

import operator
import sys
from typing import Any, Literal

import numpy as np

from . import _native, _torch
from ._arrays import Array, has_tensor

_INT64_END = 2**63


def fps(
    points: Array,
    k: int | Array | None = None,
    *,
    ratio: float | Array | None = None,
    lengths: Array | None = None,
    offsets: Array | None = None,
    start: int | Array | Literal["random"] = 0,
    seed: int | None = None,
    return_radii: bool = False,
) -> Array:
    """Picks points one after another, each as far as possible from those before it, and returns their indices.

    The result is exactly that of the textbook loop, with the lowest index on a tie, on CPU and GPU alike.

    Args:
        points: `[N, D]`, which gives `[k]`; `[B, N, D]`, which gives `[B, k]`; or with `offsets` a packed `[ΣN, D]`,
            which gives the rows of all clouds' samples, one cloud after another.
        k: The number of samples, or one number for each cloud.
        ratio: In place of `k`, a share of each cloud's points, rounded up. `ratio=k/n` gives exactly k.
        lengths: The used rows of each cloud of a padded batch. A cloud shorter than `k` is padded with -1.
        offsets: The B + 1 row numbers at which the clouds of a packed batch start and end.
        start: The first sample within each cloud: an index, one for each cloud, or `"random"`.
        seed: For `start="random"`. Without it, PyTorch's CPU generator is used for tensors and NumPy's otherwise.
        return_radii: Also return each sample's distance to the earlier ones, which is infinite for the first.

    A GPU call waits only to read a GPU array on which the size of its result depends: `k`, `ratio`, `offsets`, or
    `lengths` with a `ratio`.
    """
    is_torch = has_tensor(points)
    counts, ratios, each = None, None, False
    if type(k) is int and 0 <= k < _INT64_END:
        counts = [k]
    elif k is not None:
        values, each = _listed(k)
        counts = [_integer("k", value) for value in values]
    if ratio is not None:
        ratios, each = _ratios(ratio)
    first, starts = 0, None
    if type(start) is not int or start != 0 or seed is not None:
        first, starts, seed = _start(start, seed, is_torch)
    arguments = (points, counts, ratios, each, lengths, offsets, first, starts, seed, bool(return_radii))
    results = _torch.fps.fps(*arguments) if is_torch else _native.fps(*arguments)
    return (results[0], results[1]) if return_radii else results[0]


def _listed(value: Any) -> tuple[list[Any], bool]:
    """A number or several as a list, and whether it has one for each cloud."""
    if not isinstance(value, (int, float)) and hasattr(value, "tolist"):
        value = value.tolist()
    return (list(value), True) if isinstance(value, (list, tuple, range)) else ([value], False)


def _integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{name} holds {value!r}; give integers")
    if not isinstance(value, int) and hasattr(value, "node"):
        return value  # type: ignore[no-any-return]  # a size that PyTorch is tracing
    number: int = value if isinstance(value, int) else operator.index(value)
    if not -_INT64_END <= number < _INT64_END:
        raise ValueError(f"{name} holds {number}; give a number that fits in 64 bits")
    return number


def _ratios(ratio: Any) -> tuple[list[float], bool]:
    values, each = _listed(ratio)
    for value in values:
        if isinstance(value, bool) or not isinstance(value, (int, float, np.floating, np.integer)):
            raise TypeError(f"ratio holds {value!r}; give numbers from 0 to 1")
    if not isinstance(ratio, (int, float, list, tuple)) and str(getattr(ratio, "dtype", "")).endswith("float32"):
        # A float32 may lie just above k/n, which would add a sample. Its shortest decimal form may too, so take the
        # least number that rounds to it. Short binary fractions are exact as they are.
        values = [
            value
            if not 0 < value < 1 or value * 4096 % 1 == 0
            else (value + float(np.nextafter(value, 0, dtype="f"))) / 2
            for value in values
        ]
    return [float(value) for value in values], each


def _start(start: Any, seed: Any, is_torch: bool) -> tuple[int, Array | None, Any]:
    """The first sample as one index, one for each cloud, or a seed."""
    if isinstance(start, str):
        if start != "random":
            raise ValueError(f'start is {start!r}; give an index, one for each cloud, or "random"')
        if isinstance(seed, (int, np.uint64)) and _INT64_END <= int(seed) < 2 * _INT64_END:
            seed = int(seed) - 2 * _INT64_END
        if seed is not None:
            return 0, None, _integer("seed", seed)
        if is_torch:
            return 0, None, sys.modules["torch"].randint(_INT64_END - 1, (), device="cpu")
        return 0, None, int(np.random.randint(_INT64_END - 1, dtype=np.int64))
    if seed is not None:
        raise ValueError(f'seed is {seed!r}, but start is fixed; add start="random", or leave the seed out')
    if isinstance(start, int):
        return _integer("start", start), None, None
    if isinstance(start, (list, tuple, range)) or getattr(start, "ndim", 0) > 0:
        return 0, start, None
    return _integer("start", _listed(start)[0][0]), None, None
