"""A set of sites, and the rulebooks that layers have built for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import sparse
from .._arrays import is_compiling
from ..sparse import Rulebook

_CHANGED = "coords was changed in place after a layer had used it"


class Kernel(NamedTuple):
    """Everything but the sites that decides a rulebook."""

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]
    submanifold: bool
    transposed: bool


_KERNEL_FIELDS = Kernel._fields


def versions(*tensors: Tensor) -> tuple[int, ...] | None:
    """PyTorch's counts of the changes in place to these tensors, or None where it has none."""
    if is_compiling():
        return None
    try:
        return tuple([tensor._version for tensor in tensors])
    except RuntimeError:  # made under inference_mode
        return None


def with_version(coords: Tensor) -> Tensor:
    """A tensor made under `inference_mode` has no count of its changes, and autograd refuses it. Its copy has both."""
    if is_compiling() or not coords.is_inference():
        return coords
    with torch.inference_mode(False):
        return coords.clone()


class Step(NamedTuple):
    """What a kernel makes of a set of sites."""

    rules: Rulebook
    later: dict[tuple[Any, ...], Any]
    """The steps from its outputs."""
    versions: tuple[int, ...] | None
    """Those of both sides' coordinates when the rulebook was built."""


class Sites(NamedTuple):
    """No reference leads in a circle, so memory is freed at once."""

    coords: Tensor
    shape: tuple[int, ...]
    steps: dict[tuple[Any, ...], Step]
    """For each kernel that has been used here."""
    origin: tuple[Step, Any] | None
    """The step that led here, and the `Sites` that it started from."""

    def through(self, kernel: Kernel) -> tuple[Rulebook, Sites]:
        """The kernel's rulebook, which is built only once, and the sites of its outputs."""
        key = tuple(kernel)
        step = self.steps.get(key)
        if step is not None and is_compiling():
            torch._assert_async((self.coords == step.rules.in_coords).all(), f"{_CHANGED}; make a new SparseTensor")
        elif step is None or step.versions != versions(self.coords, step.rules.out_coords):
            rules = self._build(kernel)
            step = self.steps[key] = Step(rules, {}, versions(self.coords, rules.out_coords))
        rules = step.rules
        return rules, self if kernel.submanifold else Sites(rules.out_coords, rules.out_shape, step.later, (step, self))

    def back(self, layer: str) -> tuple[Rulebook, Sites]:
        """The rulebook that undoes the latest change of sites, and the sites before it."""
        if self.origin is None:
            raise ValueError(
                f"the input of {layer} has no change of sites to undo; "
                "put it after a strided layer, and pass features on by with_features"
            )
        step, earlier = self.origin
        if self._has_left(step, earlier):
            raise ValueError(f"{_CHANGED}, so {layer} has no way back; run the strided layer again")
        return step.rules.inverse(), earlier

    def _has_left(self, step: Step, earlier: Sites) -> bool:
        """Whether either side of the step that led here has been changed since."""
        now = versions(earlier.coords, self.coords)
        return now is not None and step.versions is not None and now != step.versions

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's tensors count their changes anew, so it keeps only the way back, and whether that still holds."""
        if self.origin is None:
            return _copied_sites, (self.coords, self.shape)
        step, earlier = self.origin
        return _copied_sites, (self.coords, self.shape, step.rules, earlier, self._has_left(step, earlier))

    def _build(self, kernel: Kernel) -> Rulebook:
        # Earlier releases of `torch.compile` cannot trace `_asdict`.
        options: dict[str, Any] = {name: kernel[at] for at, name in enumerate(_KERNEL_FIELDS)}
        if is_compiling() or not torch.is_inference_mode_enabled():
            return sparse.rulebook(self.coords, self.shape, **options)
        # The rulebook is kept, and must serve a later training step too.
        with torch.inference_mode(False):
            return sparse.rulebook(self.coords, self.shape, **options)


def _copied_sites(
    coords: Tensor, shape: tuple[int, ...], rules: Rulebook | None = None, earlier: Any = None, is_stale: bool = False
) -> Sites:
    coords = with_version(coords)
    if rules is None:
        return Sites(coords, shape, {}, None)
    return Sites(coords, shape, {}, (Step(rules, {}, () if is_stale else versions(earlier.coords, coords)), earlier))
