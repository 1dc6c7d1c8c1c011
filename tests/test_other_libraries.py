"""Arrays that polykern cannot take get a message that names the cause and the way out."""

import os
import subprocess
import sys
import textwrap

import pytest


def run(program, **environment):
    """In a process of its own, since JAX starts threads and PyTorch's build is read once."""
    done = subprocess.run(
        [sys.executable, "-c", "import numpy as np, polykern as pk, pytest\n" + textwrap.dedent(program)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_jax_arrays():
    pytest.importorskip("jaxlib.version")
    program = """
        import jax
        points = jax.numpy.array([[0.0], [1.0], [5.0], [3.0]])
        assert pk.fps(points, 2).tolist() == [0, 2]
        with pytest.raises(TypeError, match="points has type bfloat16.*float32"):
            pk.fps(points.astype("bfloat16"), 2)
        for transform in (jax.jit, jax.grad, jax.vmap):
            with pytest.raises(TypeError, match="points is being traced.*pure_callback"):
                transform(lambda points: pk.fps(points, 2))(points)
        result = jax.ShapeDtypeStruct((2,), np.int32)
        sample = jax.jit(lambda given: jax.pure_callback(lambda x: pk.fps(x, 2).astype(np.int32), result, given))
        assert sample(points).tolist() == [0, 2]
        mesh = jax.sharding.Mesh(jax.devices(), "rows")
        sharded = jax.device_put(points, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
        with pytest.raises(ValueError, match="points is sharded over 2 devices.*device_put"):
            pk.fps(sharded, 2)
        assert pk.fps(jax.device_put(sharded, jax.devices()[0]), 2).tolist() == [0, 2]
    """
    run(program, JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")


def test_tensors_on_other_makers_gpus():
    program = """
        import torch
        torch.version.hip = "6.2"

        class OnAmd(torch.Tensor):
            is_cuda = True

        class OnApple(torch.Tensor):
            is_cpu, device = False, torch.device("mps:0")

        assert pk.fps(torch.eye(3), 1).tolist() == [0]
        for kind, words in ((OnAmd, r"an AMD GPU \\(ROCm\\)"), (OnApple, "mps:0")):
            with pytest.raises(ValueError, match=rf"points is on {words}, .* NVIDIA GPUs; .*\\.cpu"):
                pk.fps(torch.eye(3).as_subclass(kind), 1)
    """
    run(program)


def test_a_pytorch_that_is_too_old():
    program = """
        import torch
        torch.__version__ = "2.0.1"
        for use in (lambda: pk.fps(torch.eye(3), 1), lambda: pk.nn, lambda: pk.compat.torch_scatter):
            with pytest.raises(RuntimeError, match="needs PyTorch 2.1 or later, and this is 2.0.1"):
                use()
        assert pk.fps(np.eye(3), 1).tolist() == [0]
    """
    run(program)
