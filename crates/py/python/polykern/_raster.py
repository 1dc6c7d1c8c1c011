"""Polygon rasterization."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from . import _native
from ._arrays import Array, Counts, adopt, has_tensor, imported_torch, is_cupy
from ._operator import Arguments, SavedCall, gradient_of, has_no_batch_axis, operator, run
from ._shapes import empty, gradients_like, items_between, real_type

RasterMode: TypeAlias = Literal["mask", "boundary", "hard_mask", "signed_distance", "coverage"]


def _batch_axis(vertices: Array, ring_offsets: Counts | None, shape_offsets: Counts | None) -> tuple[int, ...]:
    offsets = ring_offsets if shape_offsets is None else shape_offsets
    return tuple(vertices.shape[:-2]) if offsets is None else (items_between(offsets),)


def _detach_hard_mask(arguments: Arguments) -> None:
    if arguments["mode"] == "hard_mask" and has_tensor(arguments["vertices"]):
        arguments["vertices"] = arguments["vertices"].detach()


@operator("image", prepare=_detach_hard_mask, batches=has_no_batch_axis("vertices"))
def rasterize(
    vertices: Array,
    height: int,
    width: int,
    *,
    mode: RasterMode = "mask",
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Counts | None = None,
    ring_offsets: Counts | None = None,
    shape_offsets: Counts | None = None,
) -> Array:
    """Draws polygons as images, with gradients for the vertices.

    With d the distance from a pixel's centre to the outline, s = +1 inside (by the even-odd rule) and -1 outside, and
    t = `inv_smoothness`, the modes are:

    - `"mask"`: sigmoid(s d^2 / t)
    - `"boundary"`: exp(-d^2 / t)
    - `"hard_mask"`: 1 inside and 0 outside, with no gradient
    - `"signed_distance"`: s d
    - `"coverage"`: the share of the pixel's area that is inside

    Args:
        vertices: `(x, y)` in pixels: `[V, 2]`, `[B, V, 2]`, or with `ring_offsets` all rings packed into `[N, 2]`.
        height: The number of rows of an image.
        width: Its number of columns.
        mode: What a pixel's value is, as listed above.
        inv_smoothness: The t of the formulas. The larger it is, the wider the blur around the outline.
        pixel_center: Pixel (row, column) has its centre at (column + `pixel_center`, row + `pixel_center`).
        lengths: `[B]`, how many vertices each polygon of a padded batch uses.
        ring_offsets: For packed vertices. Ring r is `vertices[ring_offsets[r]:ring_offsets[r + 1]]`.
        shape_offsets: Groups the rings in the same way, into shapes with parts and holes. Without it, each ring is a
            shape.

    Returns:
        `[height, width]` for one polygon, or `[B, height, width]` for B shapes.

    Example:
        >>> pk.rasterize([[0, 0], [1.5, 0], [1.5, 1], [0, 1]], 1, 3, mode="coverage").tolist()
        [[1.0, 0.5, 0.0]]
    """
    return empty(vertices, (*_batch_axis(vertices, ring_offsets, shape_offsets), height, width), real_type(vertices))


@operator("vertices", batches=has_no_batch_axis("vertices"), is_gradient=True)
def rasterize_backward(
    vertices: Array,
    image_gradient: Array,
    *,
    mode: RasterMode = "mask",
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Counts | None = None,
    ring_offsets: Counts | None = None,
    shape_offsets: Counts | None = None,
) -> Array:
    """The gradient of `rasterize`, for use without autograd. Give it the same options as the forward call.

    Args:
        vertices: `(x, y)` in pixels: `[V, 2]`, `[B, V, 2]`, or with `ring_offsets` all rings packed into `[N, 2]`.
        image_gradient: `[height, width]` or `[B, height, width]`: the loss's gradient for the images.
        mode: What a pixel's value is, as in `rasterize`.
        inv_smoothness: The t of `rasterize`. The larger it is, the wider the blur around the outline.
        pixel_center: Pixel (row, column) has its centre at (column + `pixel_center`, row + `pixel_center`).
        lengths: `[B]`, how many vertices each polygon of a padded batch uses.
        ring_offsets: For packed vertices. Ring r is `vertices[ring_offsets[r]:ring_offsets[r + 1]]`.
        shape_offsets: Groups the rings in the same way, into shapes with parts and holes. Without it, each ring is a
            shape.

    Returns:
        The loss's gradient for `vertices`, in their shape. It is zero for padding.

    Example:
        >>> triangle = [[1.0, 1], [3, 1], [1, 3]]
        >>> pk.rasterize_backward(triangle, np.ones((4, 4)), mode="coverage")[0].tolist()
        [-1.0, -1.0]
    """
    return gradients_like(vertices)


@gradient_of(rasterize)
def _rasterize_gradients(call: SavedCall, image: Array) -> dict[str, Array]:
    return {"vertices": run(rasterize_backward, {**call, "image_gradient": image})[0]}


@operator("loss", "denominator", batches=has_no_batch_axis("vertices"))
def polygon_dice(
    vertices: Array,
    target: Array,
    *,
    inv_smoothness: float = 1.0,
    pixel_center: float = 0.5,
    lengths: Counts | None = None,
    ring_offsets: Counts | None = None,
    shape_offsets: Counts | None = None,
) -> Array:
    """The Dice loss of each polygon's soft mask against a target. The mask is never held in memory.

    The loss is `1 - (2 * sum(mask * target) + 1) / (sum(mask) + sum(target) + 1)`, with the `"mask"` of `rasterize`.

    Args:
        vertices: `(x, y)` in pixels: `[V, 2]`, `[B, V, 2]`, or with `ring_offsets` all rings packed into `[N, 2]`.
        target: `[height, width]` or `[B, height, width]`. In a boolean or integer target, any value but 0 counts as 1.
            A float target must lie in [0, 1].
        inv_smoothness: The t of `rasterize`. The larger it is, the wider the blur around the outline.
        pixel_center: Pixel (row, column) has its centre at (column + `pixel_center`, row + `pixel_center`).
        lengths: `[B]`, how many vertices each polygon of a padded batch uses.
        ring_offsets: For packed vertices. Ring r is `vertices[ring_offsets[r]:ring_offsets[r + 1]]`.
        shape_offsets: Groups the rings in the same way, into shapes with parts and holes. Without it, each ring is a
            shape.

    Returns:
        A scalar, or `[B]` for B shapes, with gradients for the vertices and for a float target.

    Example:
        >>> left_half = [[0, 0], [2, 0], [2, 1], [0, 1]]
        >>> round(float(pk.polygon_dice(left_half, [[1, 1, 1, 1]], inv_smoothness=0.01)), 3)
        0.286
    """
    shape, dtype = _batch_axis(vertices, ring_offsets, shape_offsets), real_type(vertices)
    return empty(vertices, shape, dtype), empty(vertices, shape, dtype)


@operator("vertices", extends=polygon_dice, batches=has_no_batch_axis("vertices"), is_gradient=True)
def _polygon_dice_backward(loss: Array, denominator: Array, gradient: Array, **forward: Any) -> Any:
    return gradients_like(forward["vertices"])


@gradient_of(polygon_dice, keeps=("loss", "denominator"))
def _dice_gradients(call: SavedCall, loss: Array) -> dict[str, Array]:
    gradients = {}
    if "vertices" in call.wanted:
        (gradients["vertices"],) = run(_polygon_dice_backward, {**call, "gradient": loss})
    if "target" in call.wanted:
        height, width = call["target"].shape[-2:]
        (mask,) = run(rasterize, {**call, "height": height, "width": width, "mode": "mask"})
        scale, overlap = (loss / call["denominator"])[..., None, None], (1 - call["loss"])[..., None, None]
        gradients["target"] = scale * (overlap - 2 * mask)
    return gradients


@operator("masks")
def _coco_masks(
    vertices: Array,
    height: int,
    width: int,
    boxes: Array | None,
    ring_offsets: Counts | None,
    shape_offsets: Counts | None,
) -> Array:
    return empty(vertices, (*_batch_axis(vertices, ring_offsets, shape_offsets), height, width), "bool")


def coco_masks(
    segmentations: Any,
    height: int,
    width: int,
    *,
    boxes: Array | None = None,
    ring_offsets: Counts | None = None,
    shape_offsets: Counts | None = None,
) -> Array:
    """Draws COCO polygons as boolean masks, equal to those of pycocotools.

    Args:
        segmentations: Each object's list of polygons, `[x0, y0, x1, y1, ...]`, as in a COCO file. One such list alone
            gives one mask. With `ring_offsets`, it is packed vertices instead, `[N, 2]`.
        height: The number of rows of a mask.
        width: Its number of columns.
        boxes: `[B, 4]`, as x1, y1, x2, y2. Each mask then shows just its box, as in detectron2's
            `PolygonMasks.crop_and_resize`, and the masks are made on the boxes' device.
        ring_offsets: For packed vertices. Ring r is `segmentations[ring_offsets[r]:ring_offsets[r + 1]]`.
        shape_offsets: Groups the rings in the same way, into shapes with several parts. Without it, each ring is a
            shape.

    Returns:
        `[B, height, width]` for B objects, or `[height, width]` for one.

    Example:
        >>> pk.coco_masks([[0, 0, 2, 0, 2, 1, 0, 1]], 1, 3).tolist()
        [[True, True, False]]
    """
    boxes = boxes if boxes is None else adopt("boxes", boxes)
    if ring_offsets is None and shape_offsets is None:
        if _is_one_object(segmentations):
            return coco_masks([segmentations], height, width, boxes=None if boxes is None else boxes[None])[0]
        segmentations, ring_offsets, shape_offsets = _native.pack_segmentations(segmentations)
        segmentations = _beside(boxes, segmentations)
    return _coco_masks(segmentations, height, width, boxes, ring_offsets, shape_offsets)


def _beside(boxes: Array, vertices: Array) -> Array:
    """NumPy's `vertices` in the library and on the device of `boxes`."""
    if has_tensor(boxes):
        return imported_torch().from_numpy(vertices).to(boxes.device, non_blocking=True)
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
