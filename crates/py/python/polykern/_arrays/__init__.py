"""Arrays of any library. The native module calls some of these functions, for its rare cases."""

from .copies import check_copy_fits, check_writable, convert, copy
from .foreign import adopt, adopt_writable, check_unmasked
from .libraries import (
    Array,
    BoxFormat,
    Counts,
    cupy_empty,
    cupy_stream,
    has_tensor,
    imported_numpy,
    imported_torch,
    is_compiling,
    is_cupy,
    is_imported,
    is_numpy,
    torch_stream,
)

__all__ = [
    "Array",
    "BoxFormat",
    "Counts",
    "adopt",
    "adopt_writable",
    "check_copy_fits",
    "check_unmasked",
    "check_writable",
    "convert",
    "copy",
    "cupy_empty",
    "cupy_stream",
    "has_tensor",
    "imported_numpy",
    "imported_torch",
    "is_compiling",
    "is_cupy",
    "is_imported",
    "is_numpy",
    "torch_stream",
]
