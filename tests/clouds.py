"""Seeded clouds and plain definitions, for the tests of the drop-ins."""

import torch


def cloud(device, *shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def squared_distances(a, b):
    return (a.unsqueeze(-2) - b.unsqueeze(-3)).square().sum(-1)


def farthest(points, k):
    picked, distances = [0], squared_distances(points, points)
    while len(picked) < k:
        picked.append(int(distances[picked].amin(0).argmax()))
    return picked
