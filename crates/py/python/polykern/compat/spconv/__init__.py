"""spconv 2.x's PyTorch interface (`spconv.pytorch`), in one to three dimensions. Its checkpoints load as they are."""

from . import constants as constants
from . import conv, core, modules, pool, tables
from . import functional as functional
from . import ops as ops
from ._layers import *  # noqa: F403
from .core import *  # noqa: F403
from .utils import PointToVoxel, gather_features_by_pc_voxel_id

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = ["SPCONV_VERSION_NUMBERS", "PointToVoxel", "__version__", "gather_features_by_pc_voxel_id"]
__all__ += conv.__all__ + core.__all__ + modules.__all__ + pool.__all__ + tables.__all__
