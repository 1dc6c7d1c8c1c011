"""Fit a rotated box to a target by gradient descent on one minus their IoU."""

import torch

import polykern as pk


def fit(device: str, steps: int = 400) -> float:
    """Prints the fit as it goes, and returns its last IoU."""
    target = torch.tensor([[1.0, 0.5, 4.5, 1.8, 0.6]], device=device)
    # The sizes are learnt as logarithms, which keeps them positive. The first box must overlap the target.
    parameters = torch.tensor([[0.0, 0.0, 0.7, 0.0, 0.0]], device=device, requires_grad=True)
    optimizer = torch.optim.Adam([parameters], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps + 1):
        centre, log_size, angle = parameters.split([2, 2, 1], dim=1)
        box = torch.cat([centre, log_size.exp(), angle], dim=1)
        iou = pk.box_iou(box, target, format="rotated", aligned=True)
        if step % 50 == 0:
            print(f"step {step:3}: IoU {iou.item():.4f}, box {[round(value, 2) for value in box[0].tolist()]}")
        optimizer.zero_grad()
        (1 - iou).mean().backward()
        optimizer.step()
        schedule.step()
    return float(iou.item())


if __name__ == "__main__":
    fit("cuda" if torch.cuda.is_available() else "cpu")
