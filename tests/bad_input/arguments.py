"""The kinds of argument in the table of calls, and a good value of each."""

from dataclasses import dataclass

import numpy as np

# The usual length of each named axis. B is always the batch.
SIZES = {"B": 2, "N": 6, "M": 5, "D": 3, "C": 4, "O": 3, "K": 2, "H": 7, "W": 9}
GRID = 4


def shape_of(axes, sizes):
    return tuple(sizes[axis] if axis in sizes else int(axis) for axis in axes.split())


@dataclass
class Array:
    axes: str
    # The axis that its values count or index.
    of: str = ""

    def make(self, sizes, rng):
        return self.values(shape_of(self.axes, sizes), sizes, rng)


class Values(Array):
    """Features and gradients, in which a NaN is data."""

    def values(self, shape, sizes, rng):
        # Multiples of 1/16 are exact in every type.
        return rng.integers(1, 128, shape).astype(np.float32) / 16


class Points(Values):
    """Coordinates, in which a NaN is an error."""


class Boxes(Points):
    def values(self, shape, sizes, rng):
        boxes = super().values(shape, sizes, rng) / 2
        boxes[..., 2:] += boxes[..., :2] + 2
        return boxes


class Fractions(Values):
    """Values from 0 to 1. NaN is data, and any other number is an error."""

    def values(self, shape, sizes, rng):
        return super().values(shape, sizes, rng) / 8


class Costs(Values):
    """NaN and minus infinity are errors."""


class Weights(Values):
    """NaN, infinity and negative values are errors."""


class Qualities(Values):
    """NaN is an error, and infinity is not."""

    def values(self, shape, sizes, rng):
        return super().values(shape, sizes, rng) / 8


class Indices(Array):
    def values(self, shape, sizes, rng):
        # They start at 0, and have repeats.
        steps = rng.integers(3, size=shape)
        return (steps.cumsum() - steps.ravel()).reshape(shape) % sizes[self.of] if sizes[self.of] else steps * 0 - 1


class Labels(Array):
    """Classes, which may be any integers."""

    def values(self, shape, sizes, rng):
        return rng.integers(2, size=shape)


class Lengths(Array):
    def values(self, shape, sizes, rng):
        return np.maximum(sizes[self.of] - np.arange(shape[0]) % 2, 0)


class Offsets(Array):
    """B + 1 entries."""

    def make(self, sizes, rng):
        return np.linspace(sizes[self.of], 0, sizes["B"] + 1).astype(np.int64)[::-1].copy()


class Sites(Array):
    """Distinct rows of (batch, z, y, x) in one item."""

    def values(self, shape, sizes, rng):
        cells = np.unravel_index(rng.permutation(GRID ** (shape[1] - 1))[: shape[0]], (1, *[GRID] * (shape[1] - 1)))
        return np.stack(cells, 1)


@dataclass
class Count:
    """An integer option: the length of an axis, or a number."""

    value: str | int

    def make(self, sizes, rng):
        return sizes.get(self.value, self.value)


@dataclass
class Number:
    value: float

    def make(self, sizes, rng):
        return self.value


class Call:
    """A function of `arguments`, whose first result has the axes `result`, in which "?" is any length.

    `names` are the public names that it covers. With an axis of `needs` at 0 or 1 it may raise `ValueError`. The
    axes of `loose` arrays are not fixed. A `tensors` call takes nothing else, and a `host` call reads its arrays
    on the CPU.
    """

    def __init__(self, names, function, result, *, needs="", loose="", tensors=False, host=False, **arguments):
        self.names, self.function, self.result, self.arguments = names.split(), function, result, arguments
        self.needs, self.loose, self.tensors, self.host = needs.split(), loose.split(), tensors, host
        self.is_drop_in = names.startswith("compat")

    def make(self, **sizes):
        rng = np.random.default_rng(0)
        return {name: argument.make(SIZES | sizes, rng) for name, argument in self.arguments.items()}

    def each(self, *kinds):
        return [(name, argument) for name, argument in self.arguments.items() if isinstance(argument, kinds)]

    def axes(self):
        named = " ".join(argument.axes for _, argument in self.each(Array)).split()
        return sorted({*named, *(count.value for _, count in self.each(Count))} & SIZES.keys())
