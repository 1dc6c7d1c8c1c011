"""Bad and odd input to every public call: each gives the right result or the documented error."""

import faulthandler
import importlib
import sys

import numpy as np
import pytest
import torch

import polykern as pk
from bad_input.arguments import (
    GRID,
    SIZES,
    Array,
    Costs,
    Count,
    Fractions,
    Indices,
    Lengths,
    Number,
    Offsets,
    Points,
    Qualities,
    Sites,
    Values,
    Weights,
)
from bad_input.calls import CALLS, NO_INPUT
from bad_input.libraries import LIBRARIES

WRONG = (ValueError, TypeError)
TOO_LARGE = (ValueError, MemoryError, torch.cuda.OutOfMemoryError)


class Trial:
    """One call in one library. It collects every failure, so that a run shows their whole kind."""

    def __init__(self, call, library):
        self.call, self.library, self.failures = call, library, []
        self.values = call.make()
        self.clean = self.run()
        assert isinstance(self.clean, list), repr(self.clean)

    def run(self, ready=None, **changes):
        return self.library.run(self.call, self.values | changes, ready)

    def on_cpu(self, values):
        return LIBRARIES["numpy" if self.library.module is not torch else "torch"].run(self.call, values)

    def in_float64(self, values):
        return self.on_cpu(values | {name: values[name].astype(float) for name, _ in self.call.each(Values)})

    def with_first(self, name, value):
        """The argument with a value in its first place, which is in the first item and is never padding."""
        changed = self.values[name].copy()
        changed.flat[0] = value
        return {name: changed}

    def is_error(self, outcome, errors):
        # Some of a drop-in's work is PyTorch's, which raises what the original would.
        if self.call.is_drop_in and "CUDA error" not in str(outcome):
            errors = (*errors, RuntimeError, IndexError, OverflowError, *WRONG)
        return isinstance(outcome, errors)

    def expect(self, holds, case, outcome):
        if not holds:
            self.failures.append(" ".join(f"{case}: {outcome!r}".split())[:300])

    def expect_error(self, errors, case, outcome):
        self.expect(self.is_error(outcome, errors), case, outcome)

    def expect_poison(self, errors, case, outcome, name):
        """An error; or on a GPU a mark in the first item, and no change in the second."""
        if not self.library.on_gpu or isinstance(outcome, Exception):
            return self.expect_error(errors, case, outcome)
        first, clean = outcome[0], self.clean[0]
        marked = not first[0].any() if first.dtype == bool else (np.isnan(first) | (first < 0)).any()
        if self.call.result[:1] == self.call.arguments[name].axes[0] == "B" and "offsets" not in name:
            self.expect(np.array_equal(first[1], clean[1]), f"{case}, the other item", outcome)
        # A drop-in may turn -1 into the original's padding.
        return self.expect(marked or self.call.is_drop_in, case, outcome)


def same(found, wanted, tolerance=0.0):
    if isinstance(found, Exception) or isinstance(wanted, Exception):
        return type(found) is type(wanted)
    return len(found) == len(wanted) and all(
        a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(found, wanted, strict=True)
    )


def trials():
    for at, call in enumerate(CALLS):
        for name, library in LIBRARIES.items():
            if library.__class__.__name__ == "Torch" or not call.tensors:
                marks = [pytest.mark.gpu] if library.on_gpu else []
                yield pytest.param((call, library), id=f"{call.names[0]}-{at}-{name}", marks=marks)


@pytest.fixture(params=list(trials()))
def trial(request):
    # A hang in native code never returns to Python.
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    try:
        yield Trial(*request.param)
    finally:
        faulthandler.cancel_dump_traceback_later()


def test_the_table_holds_every_public_name():
    public = set()
    for path in ["", "sparse", "nn", "plot", "compat", *(f"compat.{name}" for name in pk.compat._MODULES)]:
        module = importlib.import_module(f"polykern.{path}".rstrip("."))
        names = getattr(module, "__all__", vars(module))
        public |= {f"{path}.{name}".lstrip(".") for name in names if name[0] != "_" and callable(getattr(module, name))}
    assert public == {name for call in CALLS for name in call.names} | set(NO_INPUT.split())


def any_layout(trial):
    library = trial.library
    for name, _ in trial.call.each(Array):
        values = trial.values[name]
        for layout, array in library.layouts(values):
            outcome = trial.run({name: array})
            trial.expect(same(outcome, trial.clean), f"{name} {layout}", outcome)
        for axis in range(values.ndim):
            one = values.take([0], axis)
            outcome = trial.run({name: library.broadcast(library.array(one), values.shape)})
            if name == "out":
                trial.expect_error((ValueError, RuntimeError), "out broadcast", outcome)
            else:
                copy = trial.run(**{name: np.broadcast_to(one, values.shape)})
                trial.expect(same(outcome, copy), f"{name} broadcast along axis {axis}", outcome)


def empty_and_single(trial):
    for sizes in [{axis: size} for axis in trial.call.axes() for size in (0, 1)] + [dict.fromkeys(SIZES, 1), {}]:
        values = trial.call.make(**sizes)
        outcome, on_cpu = trial.run(**values), trial.on_cpu(values)
        # Packed rows in no item have bad offsets, for which a GPU poisons.
        outcome = (
            on_cpu if sizes == {"B": 0} and isinstance(outcome, list) and isinstance(on_cpu, ValueError) else outcome
        )
        if isinstance(outcome, Exception):
            may_refuse = trial.call.host or (0 in sizes.values() and sizes.keys() <= set(trial.call.needs))
            trial.expect(may_refuse and trial.is_error(outcome, (ValueError,)), sizes, outcome)
            continue
        wanted, found = [(SIZES | sizes).get(axis, axis) for axis in trial.call.result.split()], outcome[0].shape
        fits = len(wanted) == len(found) and all(str(a) in ("?", str(b)) for a, b in zip(wanted, found, strict=True))
        trial.expect(fits and not any(np.isnan(part).any() for part in outcome), sizes, outcome)
        if trial.library.on_gpu:
            trial.expect(same(outcome, on_cpu, 1e-4), f"{sizes} against the CPU", outcome)


def unreached(*pair):
    finite = np.isfinite(pair[0]) & np.isfinite(pair[1])
    return [[array[finite]] for array in pair]


def is_refused(kind, value):
    if np.isnan(value):
        return isinstance(kind, (Points, Qualities, Costs, Weights))
    return isinstance(kind, (Points, Fractions, Weights)) or (isinstance(kind, Costs) and value < 0)


def not_finite(trial):
    for name, kind in trial.call.each(Values):
        for value in (np.nan, np.inf, -np.inf):
            case, change = f"{value} in {name}", trial.with_first(name, value)
            outcome = trial.run(**change)
            if trial.call.host:
                trial.expect(isinstance(outcome, (list, ValueError)), case, outcome)
            elif is_refused(kind, value):
                trial.expect_poison((ValueError,), case, outcome, name)
            else:
                # It shows, and what it does not reach is as in float64.
                is_seen = isinstance(outcome, list) and (
                    isinstance(kind, (Qualities, Costs)) or not same(outcome, trial.clean)
                )
                wanted = trial.in_float64(trial.values | change)[0]
                holds = is_seen and same(*unreached(outcome[0], wanted), 1e-4)
                trial.expect(holds, case, outcome)


def huge_values(trial):
    """The first result is that of float64, wherever float32 can hold its square."""
    for name, kind in trial.call.each(Values):
        values = trial.values | trial.with_first(name, 1e30)
        outcome, wanted = trial.run(**values), trial.in_float64(values)
        if isinstance(wanted, Exception):
            trial.expect_poison((ValueError,), f"1e30 in {name}", outcome, name)
        elif isinstance(outcome, Exception) or trial.call.host:
            trial.expect(isinstance(outcome, list), f"1e30 in {name}", outcome)
        else:
            unit = 1 if isinstance(kind, Points) else max(np.abs(wanted[0]).max(), 1)
            pair = [[(found[0] / unit).clip(-1e19, 1e19)] for found in (outcome, wanted)]
            trial.expect(same(*pair, 1e-4), f"1e30 in {name}", outcome)


def wrong_shapes_and_types(trial):
    for name, kind in trial.call.each(Array):
        values = trial.values[name]
        wrong = {"complex": values.astype(np.complex64)}
        if not isinstance(kind, Values):
            wrong["fractions"] = values + 0.5
        if name not in trial.call.loose:
            wrong["three more axes"] = values[None, None, None]
        for case, array in wrong.items():
            trial.expect_error(WRONG, f"{name} {case}", trial.run(**{name: array}))
        for value in [] if trial.call.tensors else ["text", {1}, [[1], [2, 3]], values.astype(object)]:
            trial.expect_error(WRONG, f"{name} is {type(value)}", trial.run({name: value}))
        # Some of these are good input too, but none may get as far as a panic or a fault.
        odd = [values.ravel()[0, ...], values.ravel(), values[1:], values[..., 1:], values[None], values > 1]
        for array in odd:
            outcome = trial.run(**{name: array})
            fine = isinstance(outcome, list) or trial.is_error(outcome, (*WRONG, IndexError))
            trial.expect(fine, f"{name} of {array.dtype} {array.shape}", outcome)
        for dtype in [] if isinstance(kind, Values) or trial.call.is_drop_in else [np.int32, np.uint8, np.uint64]:
            outcome = trial.run(**{name: values.astype(dtype)})
            trial.expect(same(outcome, trial.clean), f"{name} as {dtype}", outcome)


def out_of_range(trial):
    for name, kind in trial.call.each(Indices, Lengths, Offsets, Sites):
        end = SIZES.get(kind.of, GRID) + isinstance(kind, (Lengths, Offsets))
        # The last three are small numbers in 32 bits, or after a multiplication.
        for value in [-3, 2**31, 2**32, -(2**63), 2**63 - 1] + [end] * (not isinstance(kind, Sites)):
            case, change = f"{value} in {name}", trial.with_first(name, value)
            outcome = trial.run(**change)
            if trial.call.host:
                trial.expect(isinstance(outcome, ValueError) or name == "coords", case, outcome)
            elif name in ("indices", "idx", "coords"):
                trial.expect_error((ValueError if name == "coords" else IndexError,), case, outcome)
            else:
                trial.expect_poison((IndexError if name == "start" else ValueError,), case, outcome, name)
        changes = []
        if isinstance(kind, Offsets):
            changes = [[0, end, end - 1], [0, -1, end - 1], [0, 1, end], [0, 1, end - 2], [end - 1, 1, 0]]
        if isinstance(kind, Sites):
            changes = [trial.values[name] + [0, *[GRID] * 3][: int(kind.axes[-1])]]
            if not trial.call.is_drop_in:
                changes.append(trial.values[name][[0, *range(SIZES["N"] - 1)]])
        for change in changes:
            trial.expect_poison((ValueError,), f"{name} is {change}", trial.run(**{name: np.array(change)}), name)
            # A table on the host is checked at once.
            if not trial.call.tensors and isinstance(kind, Offsets):
                trial.expect_error((ValueError,), f"{name} is the list {change}", trial.run({name: change}))


def wrong_options(trial):
    for name, _ in trial.call.each(Count):
        for value in (-2, -(10**30), 10**12, 2**63 - 1, 2**64, 10**30, 2.5, "2", np.nan):
            outcome = trial.run({name: value})
            is_only_a_bound = name in ("iters", "most") and isinstance(outcome, list) and not value < 1
            if not is_only_a_bound:
                trial.expect_error((*WRONG, *TOO_LARGE, IndexError), f"{name} is {value!r}", outcome)
    for name, _ in trial.call.each(Number):
        for value in (np.nan, "2", [[1.0], 2j], 1j):
            trial.expect_error(WRONG, f"{name} is {value!r}", trial.run({name: value}))
        for value in (np.inf, -np.inf, 1e30, 1e300, 1e-300, -1.0, 0):
            outcome = trial.run({name: value})
            fine = isinstance(outcome, list) and not any(np.isnan(part).any() for part in outcome)
            trial.expect(fine or trial.is_error(outcome, (ValueError,)), f"{name} is {value}", outcome)


def beyond_memory(trial):
    """Broadcast arrays with 10¹² entries along one axis."""
    library, size = trial.library, 10**12
    for axis in trial.call.axes():
        ready = {}
        for name, kind in trial.call.each(Array):
            if axis in kind.axes.split():
                at, values = kind.axes.split().index(axis), trial.values[name]
                shape = (*values.shape[:at], size, *values.shape[at + 1 :])
                ready[name] = library.broadcast(library.array(values.take([0], at)), shape)
        if ready:
            trial.expect_error(TOO_LARGE, f"{size} along {axis}", trial.run(ready))


@pytest.mark.parametrize(
    "check",
    [
        any_layout,
        empty_and_single,
        not_finite,
        huge_values,
        wrong_shapes_and_types,
        out_of_range,
        wrong_options,
        beyond_memory,
    ],
)
def test_every_call(trial, check):
    check(trial)
    trial.expect(same(trial.run(), trial.clean), "a good call after the bad ones", None)
    if trial.failures:
        pytest.fail("\n".join(trial.failures), pytrace=False)


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.gpu] * one.on_gpu) for name, one in LIBRARIES.items()])
def library(request):
    return LIBRARIES[request.param]


def test_an_out_that_overlaps_an_input_is_refused_or_right(library):
    values, order = np.arange(24, dtype=np.float32).reshape(6, 4), np.array([2, 0, 1])
    for to, source, is_refused in [
        (np.s_[:3], np.s_[:3], True),
        (np.s_[:3], np.s_[2:5], True),
        (np.s_[:3], np.s_[3:], False),
        # One of the two is copied in any case.
        (np.s_[:3], np.s_[::2], False),
        (np.s_[:3, :2], np.s_[1:4, 1:3], False),
    ]:
        array, wanted = library.array(values), values.copy()
        if is_refused:
            with pytest.raises(ValueError, match="out shares memory"):
                pk.scatter_add(array[source], library.array(order), out=array[to])
        else:
            pk.scatter_add(array[source], library.array(order), out=array[to])
            np.add.at(wanted[to], order, values[source])
        assert np.array_equal(library.host(array), wanted)
    indices = library.array(np.zeros(3, np.int32))
    with pytest.raises(ValueError, match="out shares memory"):
        pk.scatter_add(library.array(values[:3, :1]), indices, out=indices.view(library.module.float32)[:, None])


def test_masked_values_are_refused():
    cost = np.ma.array([[0, 5.0], [5, 0]], mask=[[1, 0], [0, 0]])
    for call in (pk.assign, lambda x: pk.knn(torch.ones(1, 2), x, 1), lambda x: pk.sparse.voxelize(x, 1.0)):
        with pytest.raises(ValueError, match="has masked values"):
            call(cost)
    assert pk.assign(np.ma.array(cost.data)).tolist() == [0, 1]


def test_an_out_may_not_overlap_itself():
    memory = torch.zeros(16)
    for strides in [(0, 1), (1, 0), (0, 0), (1, 1), (2, 4)]:
        for out in (memory.as_strided((3, 2), strides), memory.as_strided((3, 2), strides).numpy()):
            with pytest.raises(ValueError, match="out holds an element in several places"):
                pk.scatter_add(np.ones((1, 2), np.float32), [0], out=out)
    assert pk.scatter_add(torch.ones(1, 2), [2], out=memory.as_strided((3, 2), (2, 3))).sum() == memory.sum() == 2


def test_any_byte_but_zero_is_true(library):
    """As in a mask from Pillow."""
    square = library.array(np.float32([[1, 1], [5, 1], [5, 5], [1, 5]]))
    losses = [
        library.host(pk.polygon_dice(square, library.array(np.eye(8, dtype=np.uint8) * byte).view(boolean)))
        for boolean in [torch.bool if library.module is torch else bool]
        for byte in (1, 2, 255)
    ]
    assert 0 < losses[0] == losses[1] == losses[2] < 1


def test_a_changed_rulebook_reads_nothing_out_of_bounds(library):
    coords, features = library.array(np.array([[0, 0], [0, 1]])), library.array(np.ones((2, 8), np.float32))
    for value in (2, 2**31 - 1, -(2**31)):
        rules = pk.sparse.rulebook(coords, [2], 3, submanifold=True)
        rules.neighbors[...] = rules._links["forward"][...] = value
        assert library.host(pk.sparse.max_pool(features, rules)).shape == (2, 8)
        assert pk.sparse.conv(features, library.array(np.ones((8, 3, 8), np.float32)), rules).shape == (2, 8)
        assert pk.sparse.conv_weight_gradient(features, features, rules).shape == (8, 3, 8)
        library.finish()


def test_shapes_at_the_libraries_limits_are_refused(device):
    hollow = torch.empty(0, 1, 1, device=device).expand(0, 2**40, 2**40)
    with pytest.raises(ValueError, match="too large to address"):
        pk.sparse.from_dense(hollow)
    # The result has one more axis than NumPy allows.
    with pytest.raises(ValueError, match=r"axes|dimension"):
        pk.gather(np.ones((1, 1)), np.zeros([1] * (64 if np.__version__ >= "2" else 32), int))
    with pytest.raises(TypeError, match="layout"):
        pk.scatter_add(torch.ones(2, 1, device=device), torch.arange(2, device=device).to_sparse())


@pytest.mark.gpu
def test_an_unaligned_gpu_array_is_refused():
    cupy = pytest.importorskip("cupy")
    memory = cupy.zeros(64, cupy.uint8).data
    for start, strides in [(1, (12, 4)), (0, (13, 4))]:
        with pytest.raises(ValueError, match="not aligned"):
            pk.fps(cupy.ndarray((4, 3), cupy.float32, memory + start, strides), 2)
    LIBRARIES["cupy"].finish()
