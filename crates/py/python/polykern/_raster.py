"""Polygon rasterization."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from . import _native, _torch
from ._arrays import Array, adopt, has_tensor, is_cupy

RasterMode: TypeAlias = Literal["mask", "boundary", "hard_mask", "signed_distance", "coverage"]


def rasterize(
    vertices: Array,
    height: int,
    width: int,
    *,
    mode: RasterMode = "mask",
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Array | None = None,
    ring_offsets: Array | None = None,
    shape_offsets: Array | None = None,
) -> Array:
    """Images of polygons, `[B, height, width]`, from their `(x, y)` vertices in pixels, `[B, V, 2]`.

    Pixel (row, column) has its centre at (column + `pixel_center`, row + `pixel_center`). With d its distance to the
    outline, s = +1 inside (even-odd rule) and -1 outside, and t = `inv_smoothness`, `mode` is one of:

    - `"mask"`: sigmoid(s d^2 / t)
    - `"boundary"`: exp(-d^2 / t)
    - `"hard_mask"`: 1 inside and 0 outside, with no gradient
    - `"signed_distance"`: s d
    - `"coverage"`: the share of the pixel's area that is inside

    `lengths` gives each polygon's number of vertices in a padded batch. Packed vertices, `[N, 2]`, take `ring_offsets`:
    ring r is `vertices[ring_offsets[r]:ring_offsets[r + 1]]`. Each ring is a shape, unless `shape_offsets` groups the
    rings in the same way, into shapes with several parts and holes.
    """
    options = (lengths, ring_offsets, shape_offsets, height, width, mode, inv_smoothness, pixel_center)
    if has_tensor(vertices):
        return _torch.raster.rasterize(vertices.detach() if mode == "hard_mask" else vertices, *options)
    return _native.rasterize(vertices, *options)


def rasterize_backward(
    vertices: Array,
    image_gradient: Array,
    *,
    mode: RasterMode = "mask",
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Array | None = None,
    ring_offsets: Array | None = None,
    shape_offsets: Array | None = None,
) -> Array:
    """A loss's gradient for `vertices`, given that for the images of `rasterize`, for use without autograd."""
    arguments = (vertices, lengths, ring_offsets, shape_offsets, image_gradient, mode, inv_smoothness, pixel_center)
    if has_tensor(vertices, image_gradient):
        return _torch.raster.rasterize_backward(*arguments)
    return _native.rasterize_backward(*arguments)


def polygon_dice(
    vertices: Array,
    target: Array,
    *,
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Array | None = None,
    ring_offsets: Array | None = None,
    shape_offsets: Array | None = None,
) -> Array:
    """The Dice loss, `[B]`, of each polygon's soft mask against its `target`, `[B, height, width]`.

    It is `1 - (2 * sum(mask * target) + 1) / (sum(mask) + sum(target) + 1)`, with the `"mask"` of `rasterize`, which
    is never held in memory. `target` may be boolean.
    """
    arguments = (vertices, lengths, ring_offsets, shape_offsets, target, inv_smoothness, pixel_center)
    if has_tensor(vertices, target):
        return _torch.raster.polygon_dice(*arguments)[0]
    return _native.polygon_dice(*arguments)[0]


def coco_masks(
    segmentations: Any,
    height: int,
    width: int,
    *,
    boxes: Array | None = None,
    ring_offsets: Array | None = None,
    shape_offsets: Array | None = None,
) -> Array:
    """Boolean masks, `[B, height, width]`, equal to those of pycocotools.

    `segmentations` holds each object's list of polygons, `[x0, y0, x1, y1, ...]`, as in a COCO file. One such list
    alone gives one mask. With `ring_offsets` and `shape_offsets` it is packed vertices instead, as for `rasterize`.

    With xyxy `boxes`, `[B, 4]`, each mask shows its box, as in detectron2's `PolygonMasks.crop_and_resize`. The masks
    are then made on the boxes' device.
    """
    boxes = boxes if boxes is None else adopt("boxes", boxes)
    if ring_offsets is None and shape_offsets is None:
        if _is_one_object(segmentations):
            return coco_masks([segmentations], height, width, boxes=None if boxes is None else boxes[None])[0]
        segmentations, ring_offsets, shape_offsets = _native.pack_segmentations(segmentations)
        segmentations = _beside(boxes, segmentations)
    arguments = (segmentations, ring_offsets, shape_offsets, boxes, height, width)
    if has_tensor(segmentations, boxes):
        return _torch.raster.coco_masks(*arguments)
    return _native.coco_masks(*arguments)


def _beside(boxes: Array, vertices: Array) -> Array:
    """NumPy's `vertices` in the library and on the device of `boxes`."""
    if has_tensor(boxes):
        return sys.modules["torch"].from_numpy(vertices).to(boxes.device, non_blocking=True)
    if is_cupy(boxes):
        with boxes.device:
            return sys.modules["cupy"].asarray(vertices)
    return vertices


def _is_one_object(segmentations: Any) -> bool:
    """Whether this is one object's list of polygons, and not a list of such lists."""
    if not _is_sequence(segmentations):
        raise TypeError(f"segmentations has type {type(segmentations).__name__}; give each object's list of polygons")
    for entry in segmentations:
        if not _is_sequence(entry):
            return False
        for value in entry:
            # Pairs are vertices, so this entry is a polygon.
            return not _is_sequence(value) or (len(entry) > 1 and all(_is_pair(value) for value in entry))
    return False


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, (Mapping, str)) and getattr(value, "ndim", 1) > 0


def _is_pair(value: Any) -> bool:
    return _is_sequence(value) and len(value) == 2 and not _is_sequence(value[0])
