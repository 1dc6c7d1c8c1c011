"""Train a flow from noise to small images, with each batch of noise paired with the images by `pk.emd`."""

import torch
from torch import Tensor, nn

import polykern as pk

SIDE = 8


def images(count: int, device: str) -> Tensor:
    """A stand-in for a data set: `[count, 1, SIDE, SIDE]`, each with one bright spot."""
    centres, pixels = torch.rand(2, count, 1, 1, 1, device=device) * SIDE, torch.arange(SIDE, device=device)
    return 4 * torch.exp(-((pixels[:, None] - centres[0]) ** 2 + (pixels - centres[1]) ** 2) / 8) - 1


def loss_of(model: nn.Module, data: Tensor, *, paired: bool) -> Tensor:
    """How far the model is from the velocity of a straight path between noise and `data`."""
    data = data.flatten(1)
    noise = torch.randn_like(data)
    if paired:
        # Each noise sample heads for a near image, so the paths cross less and are easier to learn.
        data = data[pk.emd(noise, data, squared=True).assignment]
    time = torch.rand(len(data), 1, device=data.device)
    velocity = model(torch.cat([torch.lerp(noise, data, time), time], dim=1))
    return nn.functional.mse_loss(velocity, data - noise)


def train(device: str, *, paired: bool, steps: int = 300, batch: int = 128) -> float:
    """Returns the mean loss of the last ten steps."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(SIDE**2 + 1, 256), nn.SiLU(), nn.Linear(256, SIDE**2)).to(device)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.005), []
    for _ in range(steps):
        loss = loss_of(model, images(batch, device), paired=paired)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        losses.append(loss.detach())
    return float(torch.stack(losses[-10:]).mean())


if __name__ == "__main__":
    chosen = "cuda" if torch.cuda.is_available() else "cpu"
    print(
        f"loss with random pairs {train(chosen, paired=False):.3f}, with optimal pairs {train(chosen, paired=True):.3f}"
    )
