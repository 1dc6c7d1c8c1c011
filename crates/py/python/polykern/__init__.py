"""Fast, exact kernels for 3D and detection models, on CPU and GPU.

Every operation takes NumPy arrays, PyTorch tensors, CuPy arrays or lists, runs on their device, and answers in kind.
"""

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
from ._raster import coco_masks as coco_masks
from ._raster import polygon_dice as polygon_dice
from ._raster import rasterize as rasterize
from ._raster import rasterize_backward as rasterize_backward
from ._rows import gather as gather
