import os

import pytest
import torch

import polykern as pk


def pytest_configure():
    if os.environ.get("POLYKERN_REQUIRE_GPU") and not torch.cuda.is_available():
        raise pytest.UsageError("POLYKERN_REQUIRE_GPU is set, but PyTorch finds no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    for marker in item.iter_markers("needs"):
        pytest.importorskip(*marker.args)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_deferred_error_is_left(request):
    """It would otherwise fail whichever test comes next."""
    yield
    if request.node.get_closest_marker("gpu"):
        torch.cuda.synchronize()
        pk.gather(torch.ones(1, 1, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda"))
