"""The native module hands a large freed block to the next result of about its size."""

import subprocess
import sys

import numpy as np
import pytest

import polykern as pk

FEATURES = np.arange(1, 1025, dtype=np.float32).reshape(4, 256)


def gathered(row, count=40_000):
    return pk.gather(FEATURES, np.full(count, row))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a block")
def test_a_loop_touches_no_new_pages():
    import resource

    def page_faults(call):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        call()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    held = [gathered(0)]
    fresh = page_faults(lambda: held.append(gathered(0)))
    held.clear()
    assert min(page_faults(lambda: gathered(1)) for _ in range(3)) < fresh / 2


def test_results_never_share_a_block_or_show_its_past():
    first = gathered(0)
    gathered(1)
    smaller, same, larger = gathered(2, 33_000), gathered(-1), gathered(3, 50_000)
    for result, expected in ((first, FEATURES[0]), (smaller, FEATURES[2]), (same, 0), (larger, FEATURES[3])):
        assert (result == expected).all()
    gathered(1)
    assert not pk.scatter_add(FEATURES[:1], np.array([-1]), size=40_000).any()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a block")
def test_no_block_is_kept_under_a_limit_on_addresses():
    code = """
import resource, numpy as np, polykern as pk
pk.set_threads(1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (size, size))
for _ in range(3):
    pk.gather(np.ones((4, 256), np.float32), np.zeros(300_000, np.int32))
np.empty(300_000_000, np.uint8)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
