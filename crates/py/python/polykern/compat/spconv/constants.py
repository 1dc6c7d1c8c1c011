"""`spconv.constants`: the weights' layout, and the switches that programs read or set."""

ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SAVED_WEIGHT_LAYOUT = ""

SPCONV_ALLOW_TF32 = False
"""Lets float32 convolutions round their factors for the tensor cores."""

# These choose among spconv's own kernels, so they change nothing here.
SPCONV_CPP_GEMM = True
SPCONV_CPP_INDICE_PAIRS = True
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = True

__all__ = [
    "ALL_WEIGHT_IS_KRSC",
    "FILTER_HWIO",
    "SAVED_WEIGHT_LAYOUT",
    "SPCONV_ALLOW_TF32",
    "SPCONV_CPP_GEMM",
    "SPCONV_CPP_INDICE_PAIRS",
    "SPCONV_DO_SORT",
    "SPCONV_FX_TRACE_MODE",
    "SPCONV_USE_DIRECT_TABLE",
]
