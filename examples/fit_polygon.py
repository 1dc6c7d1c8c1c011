"""Fit a polygon to a mask by gradient descent: python examples/fit_polygon.py [mask.npy]."""

from __future__ import annotations

import math
import sys

import numpy as np
import torch
from torch import Tensor

import polykern as pk


def flower(side: int = 96) -> Tensor:
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="ij")
    return torch.hypot(x, y) < 0.6 + 0.25 * torch.sin(5 * torch.atan2(y, x))


def fit(target: Tensor, corners: int = 48, steps: int = 300) -> Tensor:
    """The vertices of a polygon that covers the boolean `target`, starting from a circle of the same area."""
    height, width = target.shape
    angles = torch.arange(corners, device=target.device) * (math.tau / corners)
    radius = math.sqrt(int(target.sum()) / math.pi)
    centre = target.nonzero().float().mean(0).flip(0) + 0.5
    vertices = (centre + radius * torch.stack([angles.cos(), angles.sin()], 1)).requires_grad_()

    optimizer = torch.optim.Adam([vertices], lr=radius / 50)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        # Coverage has a slope on the outline itself, where a soft mask has none.
        coverage = pk.rasterize(vertices, height, width, mode="coverage")
        # Short, even edges keep the outline from tangling.
        edges = vertices.roll(1, 0) - vertices
        loss = (coverage - target.float()).square().sum() + 0.02 * edges.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return vertices.detach()


def main() -> None:
    target = torch.from_numpy(np.load(sys.argv[1])).bool() if len(sys.argv) > 1 else flower()
    if target.ndim != 2 or not target.any():
        sys.exit(
            f"the mask has shape {tuple(target.shape)} and {int(target.sum())} set pixels; give an image of a shape"
        )
    target = target.to("cuda" if torch.cuda.is_available() else "cpu")
    mask = pk.rasterize(fit(target), target.shape[0], target.shape[1], mode="hard_mask").bool()
    print(f"IoU {(mask & target).sum() / (mask | target).sum():.3f}")


if __name__ == "__main__":
    main()
