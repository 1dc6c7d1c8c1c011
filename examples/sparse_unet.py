"""Train a small sparse U-Net to tell a scan's surfaces from clutter: python examples/sparse_unet.py [SCAN].

Each step turns the scan and scatters stray points around it, so the labels need no annotation.
"""

from __future__ import annotations

import argparse
import math

import numpy as np
import torch
from torch import Tensor

import polykern as pk
from polykern import nn


def normalised(layer: nn.SparseModule, channels: int) -> nn.SparseSequential:
    return nn.SparseSequential(layer, torch.nn.BatchNorm1d(channels), torch.nn.ReLU())


class Level(nn.SparseModule):
    """One resolution of the U-Net, with the coarser ones inside it."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        width, *coarser = widths
        self.encode = normalised(nn.SubmanifoldConv3d(width, width, 3, bias=False), width)
        self.inner = None
        if coarser:
            self.inner = nn.SparseSequential(
                normalised(nn.SparseConv3d(width, coarser[0], 2, stride=2, bias=False), coarser[0]),
                Level(coarser),
                normalised(nn.SparseInverseConv3d(coarser[0], width, 2, bias=False), width),
            )
            self.decode = normalised(nn.SubmanifoldConv3d(2 * width, width, 3, bias=False), width)

    def forward(self, tensor: nn.SparseTensor) -> nn.SparseTensor:
        tensor = self.encode(tensor)
        return tensor if self.inner is None else self.decode(tensor.cat(self.inner(tensor)))


def room(count: int) -> np.ndarray:
    """Points on the walls, floor and ceiling of a room, in metres."""
    rng = np.random.default_rng(0)
    points = rng.random((count, 3), np.float32)
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points * np.float32([4, 3, 2.5])


def cluttered(scan: Tensor, voxel: float) -> tuple[nn.SparseTensor, Tensor]:
    """The voxels of the turned scan and some clutter, and for each whether it holds a point of the scan."""
    angle = 2 * math.pi * torch.rand(()).item()
    cos, sin = math.cos(angle), math.sin(angle)
    scan = scan @ scan.new_tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    clutter = scan[::8] + 6 * voxel * torch.randn_like(scan[::8])
    real = torch.cat([torch.ones_like(scan[:, :1]), torch.zeros_like(clutter[:, :1])])
    voxels = pk.sparse.voxelize(torch.cat([scan, clutter]), voxel, features=real, reduce="max")
    # A stride of 2 drops the last cell of an odd axis, so the grid is rounded up.
    shape = [4 * math.ceil(size / 4) for size in voxels.spatial_shape]
    return nn.SparseTensor(torch.ones_like(voxels.features), voxels.coords, shape), voxels.features


def main(arguments: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", help="a point file (default: a generated room)")
    parser.add_argument("--voxel", type=float, default=0.1, help="a voxel's side, in the scan's units (default: 0.1)")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    points = pk.read_points(options.scan) if options.scan else room(20_000)
    scan = torch.as_tensor(points, dtype=torch.float32, device=options.device)
    model = nn.SparseSequential(
        normalised(nn.SubmanifoldConv3d(1, 16, 3, bias=False), 16), Level([16, 32, 64]), torch.nn.Linear(16, 1)
    ).to(scan.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for step in range(1, options.steps + 1):
        tensor, labels = cluttered(scan, options.voxel)
        with torch.autocast(scan.device.type, torch.bfloat16, enabled=scan.is_cuda):
            logits = model(tensor).features
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step == 1 or step % 10 == 0:
            accuracy = ((logits > 0) == (labels > 0)).float().mean()
            print(f"step {step:4}  {len(labels)} voxels  loss {losses[-1]:.3f}  accuracy {accuracy:.1%}")
    return losses


if __name__ == "__main__":
    main()
