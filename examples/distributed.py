"""Trains a point cloud generator with DDP and the EMD loss, then scores it with an `emd_matrix` sharded across ranks.

    torchrun --standalone --nproc-per-node 2 examples/distributed.py

Each rank uses a GPU (NCCL) if there is one for each, and the CPU (gloo) otherwise.
"""

from __future__ import annotations

import argparse
import gc
import os

import torch
import torch.distributed as dist

# DDP would import this later, and it would then keep the process group alive, whose threads can abort Python's exit.
import torch.distributed.nn
from torch import Tensor, nn

import polykern as pk


def ellipsoids(radii: Tensor, points: int) -> Tensor:
    directions = nn.functional.normalize(torch.randn(len(radii), points, 3, device=radii.device), dim=2)
    return directions * radii.unsqueeze(1)


def sharded_emd_matrix(a: Tensor, b: Tensor) -> Tensor:
    """Every rank holds both sets, computes every n-th row, and ends with the whole matrix."""
    rows = slice(dist.get_rank(), None, dist.get_world_size())
    costs = a.new_zeros(len(a), len(b))
    costs[rows] = pk.emd_matrix(a[rows], b, progress=dist.get_rank() == 0)
    dist.all_reduce(costs)
    return costs


def report(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def train_and_score(steps: int, points: int, device: torch.device) -> None:
    torch.manual_seed(dist.get_rank())
    layers = nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 3 * points), nn.Unflatten(1, (points, 3))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer, criterion = torch.optim.Adam(model.parameters(), 3e-3), pk.nn.EMDLoss()
    for step in range(steps):
        radii = 0.5 + torch.rand(8, 3, device=device)
        loss = criterion(model(radii), ellipsoids(radii, points))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 or step == steps - 1:
            report(f"step {step}: loss {loss.item():.4f}")

    torch.manual_seed(1000)
    radii = 0.5 + torch.rand(15, 3, device=device)
    with torch.no_grad():
        costs = sharded_emd_matrix(model(radii), ellipsoids(radii, points))
    coverage = len(costs.argmin(1).unique()) / len(radii)
    report(f"minimum matching distance {costs.amin(0).mean():.4f}, coverage {coverage:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--points", type=int, default=256)
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    if not on_gpu:
        pk.set_threads(torch.get_num_threads())
    train_and_score(options.steps, options.points, device)
    gc.collect()  # The model holds the group too, and must go first.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
