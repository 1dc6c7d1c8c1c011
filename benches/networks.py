"""Two well-known sparse networks, built from the layers of `pk.nn` or of any library with spconv's interface."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import polykern as pk


class Layers:
    """A library's layers under common names. All take the same weights."""

    def __init__(self, library: Any) -> None:
        self.library, self.is_own = library, library is pk.nn
        self.chain = library.SparseSequential

    def tensor(self, features: Tensor, coords: Tensor, shape: list[int], items: int) -> Any:
        return (pk.nn.SparseTensor if self.is_own else self.library.SparseConvTensor)(features, coords, shape, items)

    def replaced(self, tensor: Any, features: Tensor) -> Any:
        return tensor.with_features(features) if self.is_own else tensor.replace_feature(features)

    def same(self, key: str, *sizes: Any) -> Any:
        return self._layer("SubmanifoldConv3d" if self.is_own else "SubMConv3d", key, sizes)

    def down(self, key: str, *sizes: Any) -> Any:
        return self._layer("SparseConv3d", key, sizes)

    def up(self, key: str, *sizes: Any) -> Any:
        return self._layer("SparseInverseConv3d", key, sizes)

    def _layer(self, name: str, key: str, sizes: tuple[Any, ...]) -> Any:
        return getattr(self.library, name)(*sizes, bias=False, **({} if self.is_own else {"indice_key": key}))

    def activated(self, layer: Any) -> Any:
        return self.chain(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def second(layers: Layers) -> Any:
    """SECOND's backbone: four stages of 16 to 64 channels, each but the first entered by a stride of two."""
    convolutions = [layers.same("0", 4, 16, 3), layers.same("0", 16, 16, 3)]
    for stage, (before, after) in enumerate(pairwise([16, 32, 64, 64]), 1):
        convolutions.append(layers.down(f"to {stage}", before, after, 3, 2, 1))
        convolutions += [layers.same(str(stage), after, after, 3) for _ in range(2)]
    convolutions.append(layers.down("out", 64, 128, (3, 1, 1), (2, 1, 1)))
    return layers.chain(*map(layers.activated, convolutions))


class _Residual(nn.Module):
    def __init__(self, layers: Layers, key: str, before: int, after: int) -> None:
        super().__init__()
        self.layers, first = layers, layers.activated(layers.same(key, before, after, 3))
        self.main = layers.chain(first, layers.same(key, after, after, 3), nn.BatchNorm1d(after))
        projection = [] if before == after else [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after)]
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: Any) -> Any:
        out = self.main(x)
        return self.layers.replaced(out, (out.features + self.shortcut(x.features)).relu())


class UNet(nn.Module):
    """MinkUNet18, as used for indoor segmentation: five levels of 32 to 256 channels, with two blocks at each."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        encoded, decoded = [32, 32, 64, 128, 256], [96, 96, 128, 256, 256]
        self.layers, self.stem = layers, layers.activated(layers.same("stem", 6, 32, 5))
        self.encoder, self.ups, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()

        def blocks(level: int, before: int, after: int) -> list[nn.Module]:
            return [_Residual(layers, str(level), width, after) for width in (before, after)]

        for level, (before, after) in enumerate(pairwise(encoded)):
            down = layers.activated(layers.down(f"from {level}", before, after, 2, 2))
            self.encoder.append(nn.Sequential(down, *blocks(level + 1, after, after)))
            self.ups.insert(0, layers.activated(layers.up(f"from {level}", decoded[level + 1], decoded[level], 2)))
            self.decoder.insert(0, nn.Sequential(*blocks(level, decoded[level] + before, decoded[level])))

    def forward(self, x: Any) -> Any:
        x, skipped = self.stem(x), []
        for stage in self.encoder:
            skipped.append(x.features)
            x = stage(x)
        for up, stage in zip(self.ups, self.decoder, strict=True):
            x = up(x)
            x = stage(self.layers.replaced(x, torch.cat([x.features, skipped.pop()], 1)))
        return x


def rooms(count: int = 4) -> tuple[NDArray[np.int32], list[int]]:
    """Floors, walls and box-shaped furniture in voxels of 2 cm, scanned with noise: 100,000 sites to a room."""
    rng, parts = np.random.default_rng(0), []
    for item in range(count):
        room = np.array([1.6, *rng.uniform(3, 4, 2)])
        sizes = np.vstack([room, rng.uniform(0.3, 1.1, (10, 3))])
        corners = (room - sizes) * rng.random(sizes.shape) * [0, 1, 1]
        box = rng.choice(len(sizes), 175_000, p=[0.65] + [0.035] * 10)
        # A point lies on one face of its box. The room has no ceiling, and furniture no underside.
        within, axis = rng.random((len(box), 3)), rng.integers(3, size=len(box))
        within[np.arange(len(box)), axis] = np.where(axis == 0, box > 0, rng.integers(2, size=len(box)))
        points, turn = corners[box] + within * sizes[box] + rng.normal(0, 0.003, within.shape), rng.uniform(0, np.pi)
        points[:, 1:] = points[:, 1:] @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
        cells = rng.permutation(np.unique((points - points.min(0)) // 0.02, axis=0))
        parts.append(np.column_stack([np.full(len(cells), item), cells]))
    sites = np.concatenate(parts).astype(np.int32)
    return sites, ((sites[:, 1:].max(0) // 16 + 1) * 16).tolist()
