"""What `torch.compile` needs besides the operators. Importing this imports its tracer."""

from __future__ import annotations

from typing import Any

import torch

from .. import _native


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def rulebook_geometry(**options: Any) -> Any:
    return _native.rulebook_geometry(options)
