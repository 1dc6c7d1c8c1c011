"""Runs a call of the table in one array library, and gives back NumPy arrays or the exception."""

import contextlib
import warnings

import numpy as np
import pytest
import torch

import polykern as pk


class NumPy:
    on_gpu = False
    module = np

    def array(self, values):
        return values.copy()

    def broadcast(self, array, shape):
        return self.module.broadcast_to(array, shape)

    def host(self, array):
        return np.asarray(array)

    def layouts(self, values):
        """The same values, lying otherwise in memory."""
        yield "transposed", self.transposed(self.array(values.T))
        yield "with gaps", self.array(np.stack([values, 0 * values], -1))[..., 0]
        yield "shifted", self.array(np.insert(values.ravel(), 0, 0))[1:].reshape(values.shape)
        yield from self.own_layouts(values)

    def transposed(self, array):
        return array.T

    def own_layouts(self, values):
        yield "reversed", np.flip(np.flip(values).copy())
        yield "unaligned", unaligned(values)
        yield "big-endian", values.astype(values.dtype.newbyteorder(">"))

    def results(self, function, arguments):
        found = function(**arguments)
        return [part for part in (found if isinstance(found, tuple) else [found]) if part is not None]

    def finish(self):
        """Raises what a GPU has noted."""

    def run(self, call, values, ready=None):
        """`values` has NumPy arrays and options, and `ready` replaces some by objects that are passed as they are."""
        arguments = {
            name: self.array(value) if isinstance(value, np.ndarray) else value for name, value in values.items()
        }
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                found = [self.host(part) for part in self.results(call.function, arguments | (ready or {}))]
            self.finish()
        except Exception as error:
            with contextlib.suppress(IndexError, ValueError):
                self.finish()
            return error
        return found


def unaligned(values):
    return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1).reshape(values.shape)


class Torch(NumPy):
    """Adds to the results the gradient of their sum for each argument that has one."""

    module = torch

    def __init__(self, device):
        self.device, self.on_gpu = device, device == "cuda"

    def array(self, values):
        # PyTorch has uint64 from 2.3 on.
        values = values.astype(np.int64) if values.dtype == np.uint64 and not hasattr(torch, "uint64") else values
        return torch.from_numpy(values.copy()).to(self.device)

    def host(self, array):
        return array.detach().cpu().numpy() if isinstance(array, torch.Tensor) else array

    def transposed(self, array):
        return array.permute(*reversed(range(array.ndim)))

    def own_layouts(self, values):
        if not self.on_gpu:
            yield "unaligned", torch.from_numpy(unaligned(values))

    def results(self, function, arguments):
        tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
        floats = [name for name, value in tensors.items() if value.is_floating_point()]
        leaves = [tensors[name].requires_grad_() for name in floats if name not in ("out", "x_weights", "y_weights")]
        found = super().results(function, arguments)
        losses = [part.sum() for part in found if getattr(part, "requires_grad", False)]
        # Calls that are gradients have none of their own.
        if not losses or "image_gradient" in arguments:
            return found
        return found + [part for part in torch.autograd.grad(losses, leaves, allow_unused=True) if part is not None]

    def finish(self):
        if self.on_gpu:
            torch.cuda.synchronize()
            pk.gather(torch.ones(1, 1, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda"))


class CuPy(NumPy):
    on_gpu = True

    @property
    def module(self):
        return pytest.importorskip("cupy")

    def array(self, values):
        return self.module.asarray(values.copy())

    def host(self, array):
        return self.module.asnumpy(array)

    def own_layouts(self, values):
        yield "reversed", self.module.flip(self.array(np.flip(values)))

    def finish(self):
        Torch("cuda").finish()


LIBRARIES = {"numpy": NumPy(), "torch": Torch("cpu"), "cuda": Torch("cuda"), "cupy": CuPy()}
