"""Generated inputs with the shapes of the named workloads, for a benchmark with no data files."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_SWEEP_POINTS = 120_268
_IMAGE = np.array([1344, 800])


def _object(rng: np.random.Generator, *shape: int) -> Floats:
    """Points on a lumpy closed surface within the unit cube."""
    direction = rng.standard_normal((*shape, 3))
    direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
    lumps = np.sin(5 * direction[..., :1]) * np.cos(4 * direction[..., 1:2])
    return (0.5 + direction * (0.38 + 0.11 * lumps)).astype(np.float32)


def _sweep(rng: np.random.Generator, *shape: int) -> Floats:
    """A 64-beam lidar 1.7 m above flat ground, among walls at changing distances."""
    bearing = rng.uniform(0, 2 * np.pi, shape)
    pitch = np.radians(rng.integers(64, size=shape) * 0.42 - 24.8)
    walls = rng.uniform(6, 75, 90)[(bearing * 89.99 / (2 * np.pi)).astype(int)]
    reach = np.minimum(walls, 1.7 / np.tan(np.maximum(-pitch, 1e-3))) + rng.normal(0, 0.02, shape)
    return np.stack([reach * np.cos(bearing), reach * np.sin(bearing), reach * np.tan(pitch)], -1).astype(np.float32)


def bunny() -> Floats:
    return _object(np.random.default_rng(0), 35_947)


def lidar() -> Floats:
    return _sweep(np.random.default_rng(0), _SWEEP_POINTS)


def fps(name: str, seed: int = 0) -> tuple[Floats, int]:
    rng = np.random.default_rng(seed)
    if name == "fps-features":
        return rng.standard_normal((8, 4096, 64), np.float32), 1024
    if name == "fps-map":
        return np.concatenate(
            [_sweep(rng, 1, _SWEEP_POINTS) + np.float32([20 * at, 0, 0]) for at in range(8)], 1
        ), 65_536
    make, batch, size, samples = {
        "fps-small": (_object, 32, 1024, 512),
        "fps-object": (_object, 32, 8192, 2048),
        "fps-lidar": (_sweep, 8, 16_384, 4096),
        "fps-sweep": (_sweep, 1, _SWEEP_POINTS, 16_384),
    }[name]
    return make(rng, batch, size), samples


def emd(name: str, seed: int = 0) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    shape = {"emd-8k": (32, 8192), "emd-one": (1, 16_384)}.get(name, (32, 2048))
    centre, noise = (0.5, 0.1) if name == "emd-far" else (_object(rng, *shape), 0.02)
    return rng.normal(centre, noise, (*shape, 3)).clip(0, 1).astype(np.float32), _object(rng, *shape)


def raster(name: str, seed: int = 0) -> tuple[Floats, int, float]:
    """Wavy outlines that fill their images."""
    rng = np.random.default_rng(seed)
    batch, count, side = (1024, 64, 64) if name == "raster-roi" else (32, 256, 512)
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    radius = 1 + sum(0.4 / wave * np.sin(wave * angle + rng.uniform(0, 7, (batch, 1))) for wave in range(2, 7))
    outline = np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1)
    outline -= outline.min(1, keepdims=True)
    return (outline / outline.max(1, keepdims=True) * side).astype(np.float32), side, 0.1


def anchors() -> Floats:
    """Three shapes at every cell of a five-level feature pyramid."""
    boxes = []
    for stride in 4 * 2 ** np.arange(5):
        centres = np.stack(np.meshgrid(*(np.arange(0, side, stride) for side in _IMAGE)), -1).reshape(-1, 1, 2)
        reach = 4 * stride * np.sqrt([[2, 0.5], [1, 1], [0.5, 2]])
        boxes.append(np.concatenate([centres - reach, centres + reach], -1).reshape(-1, 4))
    return np.concatenate(boxes).astype(np.float32)


def match(name: str, seed: int = 0) -> tuple[list[Floats], Floats]:
    rng = np.random.default_rng(seed)

    def boxes(count: int) -> Floats:
        size = np.minimum(rng.lognormal(4.4, 1.0, (count, 1)) * rng.lognormal(0, 0.35, (count, 2)), _IMAGE)
        corner = rng.uniform(0, _IMAGE - size)
        return np.hstack([corner, corner + size]).astype(np.float32)

    return [boxes(count) for count in ([100] * 8 if name == "match-crowd" else [2, 3, 4, 6, 7, 9, 14, 23])], anchors()


def rows(name: str, seed: int = 0) -> tuple[NDArray[np.float16], NDArray[np.int32]]:
    rng = np.random.default_rng(seed)
    shape = (1 << 22, 16) if name == "rows-narrow" else (1 << 21, 128)
    picked = rng.choice(shape[0], shape[0] // 2, replace=False)
    return rng.standard_normal(shape, np.float32).astype(np.float16), picked.astype(np.int32)


def voxels(seed: int = 0) -> tuple[NDArray[np.int32], list[Any]]:
    """Four sweeps in voxels of 0.1 × 0.1 × 0.15 m, as (batch, z, y, x)."""
    rng = np.random.default_rng(seed)
    grid = [40, 1504, 1504]
    cells = (_sweep(rng, 4, _SWEEP_POINTS)[..., ::-1] + [3, 75.2, 75.2]) // [0.15, 0.1, 0.1]
    sites = np.column_stack([np.repeat(np.arange(4), _SWEEP_POINTS), cells.reshape(-1, 3)]).astype(np.int32)
    sites = sites[((sites[:, 1:] >= 0) & (sites[:, 1:] < grid)).all(1)]
    return rng.permutation(np.unique(sites, axis=0)), grid
