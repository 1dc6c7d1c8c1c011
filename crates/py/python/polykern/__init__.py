"""Fast, exact kernels for 3D and detection models, on CPU and GPU.

Every operation takes NumPy arrays, PyTorch tensors, CuPy arrays or lists, runs on their device, and answers in kind.
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _planes as _planes
from . import sparse as sparse
from ._assignment import assign as assign
from ._boxes import box_iou as box_iou
from ._boxes import nms as nms
from ._boxes import points_in_boxes as points_in_boxes
from ._compare import Comparison as Comparison
from ._compare import FileComparison as FileComparison
from ._compare import compare as compare
from ._compare import compare_files as compare_files
from ._emd import Matching as Matching
from ._emd import emd as emd
from ._emd import emd_matrix as emd_matrix
from ._files import read_clouds as read_clouds
from ._files import read_points as read_points
from ._files import write_points as write_points
from ._fps import fps as fps
from ._info import Info as Info
from ._info import info as info
from ._info import set_threads as set_threads
from ._matcher import match as match
from ._matcher import match_atss as match_atss
from ._matcher import match_boxes as match_boxes
from ._native import __version__ as __version__
from ._neighbors import Neighbors as Neighbors
from ._neighbors import ball_query as ball_query
from ._neighbors import chamfer as chamfer
from ._neighbors import knn as knn
from ._neighbors import radius_search as radius_search
from ._raster import coco_masks as coco_masks
from ._raster import polygon_dice as polygon_dice
from ._raster import rasterize as rasterize
from ._raster import rasterize_backward as rasterize_backward
from ._rows import InvertedIndex as InvertedIndex
from ._rows import gather as gather
from ._rows import interpolate as interpolate
from ._rows import invert_indices as invert_indices
from ._rows import scatter_add as scatter_add
from ._rows import scatter_reduce as scatter_reduce
from ._rows import segment_reduce as segment_reduce
from ._transport import TransportPlan as TransportPlan
from ._transport import transport as transport

if _TYPE_CHECKING:
    from . import compat as compat
    from . import nn as nn
    from . import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Imports on first use the submodules that need PyTorch or are seldom wanted."""
        if name in ("compat", "nn", "plot"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
