"""Farthest point sampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from ._arrays import Array, Counts, has_tensor, imported_numpy, imported_torch
from ._operator import Arguments, one_or_all, operator
from ._shapes import empty, real_type, unknown_size

_INT64_END = 2**63


def _prepare(arguments: Arguments) -> None:
    """Makes `k` and `ratio` numbers or lists, `start` an index, a table or a seed, and `picked` flat."""
    k, start = arguments["k"], arguments["start"]
    if k is not None and not (type(k) is int and 0 <= k < _INT64_END):
        values, each = _listed(k)
        are_plain = set(map(type, values)) == {int} and min(values) >= -_INT64_END and max(values) < _INT64_END
        counts = values if are_plain else [_integer("k", value) for value in values]
        arguments["k"] = counts if each else counts[0]
    if arguments["ratio"] is not None:
        ratios, each = _ratios(arguments["ratio"])
        arguments["ratio"] = ratios if each else ratios[0]
    if type(start) is not int or start != 0 or arguments["seed"] is not None:
        arguments["start"], arguments["seed"] = _start(start, arguments["seed"], has_tensor(arguments["points"]))
    if arguments["picked"] is not None:
        arguments["picked"] = _flat_rows(arguments["picked"], arguments["points"])


@operator(
    prepare=_prepare, finish=one_or_all, batches=lambda given: given["points"].ndim == 2 and given["seed"] is None
)
def fps(
    points: Array,
    k: int | Counts | None = None,
    *,
    ratio: float | Sequence[float] | Array | None = None,
    lengths: Counts | None = None,
    offsets: Counts | None = None,
    start: int | Counts | Literal["random"] = 0,
    seed: int | Array | None = None,
    picked: Counts | None = None,
    return_radii: bool = False,
) -> Array:
    """Picks points one after another, each as far as possible from those before it, and returns their indices.

    The result is exactly that of the textbook loop, with the lowest index on a tie, on CPU and GPU alike.
    A GPU call synchronises only to read a GPU array on which the size of its result depends: `k`, `ratio`, `offsets`,
    or `lengths` with a `ratio`.

    Args:
        points: `[N, D]`, which gives `[k]`; `[B, N, D]`, which gives `[B, k]`; or with `offsets` a packed `[ΣN, D]`,
            which gives the rows of all clouds' samples, one cloud after another.
        k: The number of samples, or one number for each cloud.
        ratio: In place of `k`, a share of each cloud's points, rounded up. `ratio=k/n` gives exactly k.
        lengths: The used rows of each cloud of a padded batch. A cloud shorter than `k` is padded with -1.
        offsets: The B + 1 row numbers at which the clouds of a packed batch start and end.
        start: The first sample within each cloud: an index, one for each cloud, or `"random"`.
        seed: For `start="random"`. Without it, PyTorch's CPU generator is used for tensors and NumPy's otherwise.
        picked: Rows to continue from, in the form of a result: `[P]`, `[B, P]` padded with -1, or for a packed batch
            one cloud's rows after another. They come first in the result and count towards `k`. Only a cloud that has
            none uses `start`.
        return_radii: Also return each sample's distance to the earlier ones. It is infinite for the first, and for
            those in `picked`.

    Returns:
        The int64 indices of the samples, in the order in which they were picked. With `return_radii`, a pair of the
        indices and the radii, which have the same shape.

    Example:
        >>> pk.fps([[0.0], [1.0], [9.0], [4.0]], 3).tolist()
        [0, 2, 3]
    """
    size = points.shape[-2]
    width: Any = 0
    if offsets is None and k is not None:
        for count in _listed(k)[0] if lengths is not None or size > 0 else []:
            width = imported_torch().sym_max(width, count)
    elif offsets is None and lengths is None and isinstance(size, int):
        width = _share(max(_listed(ratio)[0], default=0), size)
    else:
        width = unknown_size()
    dtypes = ["int64", real_type(points)] if return_radii else ["int64"]
    return [empty(points, (*points.shape[:-2], width), dtype) for dtype in dtypes]


def _share(ratio: float, size: int) -> int:
    """The least k for which k / size reaches the ratio."""
    return next((k for k in range(max(math.floor(ratio * size) - 1, 0), size) if k / size >= ratio), size)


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
    number: int = value if isinstance(value, int) else value.__index__()
    if not -_INT64_END <= number < _INT64_END:
        raise ValueError(f"{name} holds {number}; give a number that fits in 64 bits")
    return number


def _ratios(ratio: Any) -> tuple[list[float], bool]:
    values, each = _listed(ratio)
    np = imported_numpy()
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


def _flat_rows(picked: Any, points: Any) -> Any:
    """`picked` with one axis. A batch's lists of rows may differ in length."""
    batch = tuple(points.shape if hasattr(points, "shape") else imported_numpy().shape(points))[:-2]
    if not hasattr(picked, "reshape"):
        if not batch:
            return picked
        if isinstance(picked, (list, tuple)) and all(isinstance(rows, (list, tuple, range)) for rows in picked):
            width = max(map(len, picked), default=0)
            picked = [[*rows, *[-1] * (width - len(rows))] for rows in picked]
        picked = imported_numpy().asarray(picked)
    if picked.ndim != len(batch) + 1 or tuple(picked.shape[:-1]) != batch:
        wanted = ", ".join([*map(str, batch), "P"])
        raise ValueError(f"picked has shape {tuple(picked.shape)}; give [{wanted}], like a result of fps")
    return picked.flatten()


def _start(start: Any, seed: Any, is_torch: bool) -> tuple[Any, Any]:
    """The first sample as one index or one for each cloud, and the seed that replaces it if it is random."""
    if isinstance(start, str):
        if start != "random":
            raise ValueError(f'start is {start!r}; give an index, one for each cloud, or "random"')
        if isinstance(seed, (int, imported_numpy().uint64)) and _INT64_END <= int(seed) < 2 * _INT64_END:
            seed = int(seed) - 2 * _INT64_END
        if seed is not None:
            return 0, _integer("seed", seed)
        if is_torch:
            return 0, imported_torch().randint(_INT64_END - 1, (), device="cpu")
        return 0, int(imported_numpy().random.randint(_INT64_END - 1, dtype="int64"))
    if seed is not None:
        raise ValueError(f'seed is {seed!r}, but start is fixed; add start="random", or leave the seed out')
    if isinstance(start, int):
        return _integer("start", start), None
    if isinstance(start, (list, tuple, range)) or getattr(start, "ndim", 0) > 0:
        return start, None
    return _integer("start", _listed(start)[0][0]), None
