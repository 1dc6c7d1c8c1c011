"""Ctrl-C stops a long CPU call."""

import signal
import threading
import time

import numpy as np
import pytest

import polykern as pk


def cloud(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def boxes(count):
    return cloud(count, 2, 2).cumsum(1).reshape(-1, 4)


def convolution():
    coords = np.indices((1, 40, 40, 40)).reshape(4, -1).T
    return cloud(len(coords), 512), cloud(512, 5, 5, 5, 512), pk.sparse.rulebook(coords, [40] * 3, 5, submanifold=True)


# Each call would take minutes. The second function makes its arguments.
LONG_CALLS = {
    "fps": (pk.fps, lambda: (cloud(400_000, 16), 400_000)),
    "knn": (pk.knn, lambda: (cloud(400_000, 32), cloud(400_000, 32), 4)),
    "ball_query": (pk.ball_query, lambda: (cloud(400_000, 32), cloud(400_000, 32), 0.1, 4)),
    "chamfer": (pk.chamfer, lambda: (cloud(400_000, 32), cloud(400_000, 32))),
    "emd": (pk.emd, lambda: cloud(2, 400_000, 8)),
    "transport": (pk.transport, lambda: cloud(2, 400_000, 8)),
    "emd_matrix": (pk.emd_matrix, lambda: cloud(2, 200, 4000, 3)),
    "rasterize": (pk.rasterize, lambda: (cloud(1_000_000, 2) * np.float32([16, 1e6]), 1_000_000, 16)),
    "match_boxes": (lambda *x: pk.match_boxes(*x, low=0.3, high=0.7), lambda: (boxes(100_000), boxes(2_000_000))),
    "nms": (pk.nms, lambda: (boxes(3_000_000), cloud(3_000_000), 0.999)),
    "assign": (pk.assign, lambda: [np.outer(np.arange(6000.0), np.arange(6001.0))]),
    "conv": (pk.sparse.conv, convolution),
}


@pytest.fixture
def ctrl_c():
    """A program that was started in the background would ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def seconds_to_stop(name, ctrl_c, after):
    call, make = LONG_CALLS[name]
    arguments, timer = make(), threading.Timer(after, ctrl_c)
    began = time.monotonic()
    timer.start()
    try:
        call(*arguments)
    except KeyboardInterrupt:
        return time.monotonic() - began - after
    finally:
        timer.cancel()
    pytest.fail(f"{name} returned: either it lost the Ctrl-C, or its input no longer takes minutes")


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_ends_a_long_call_and_the_next_one_works(name, ctrl_c):
    # The bound only tells a call that stopped from one that ran to its end.
    assert seconds_to_stop(name, ctrl_c, 0.3) < 20
    assert pk.fps([[0], [1], [5]], 2).tolist() == [0, 2]
