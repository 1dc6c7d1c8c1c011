"""Sparse convolution in one, two and three dimensions. The layers are in `polykern.nn`."""

from . import _hard_voxels  # noqa: F401
from ._conv import conv as conv
from ._conv import conv_input_gradient as conv_input_gradient
from ._conv import conv_weight_gradient as conv_weight_gradient
from ._dense import from_dense as from_dense
from ._dense import to_dense as to_dense
from ._pool import average_pool as average_pool
from ._pool import max_pool as max_pool
from ._rulebook import Rulebook as Rulebook
from ._rulebook import rulebook as rulebook
from ._voxels import Voxels as Voxels
from ._voxels import voxelize as voxelize
