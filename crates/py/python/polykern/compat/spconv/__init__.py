"""spconv 2.x's PyTorch interface (`spconv.pytorch`), in 2-D and 3-D. Its checkpoints load as they are."""

from ._layers import (
    ConvAlgo,
    SparseConv2d,
    SparseConv3d,
    SparseConvolution,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseModule,
    SparseSequential,
    SubMConv2d,
    SubMConv3d,
    ToDense,
)
from ._tensor import SparseConvTensor
from ._voxels import PointToVoxel, gather_features_by_pc_voxel_id

__version__ = "2.3.8"
__all__ = [
    "ConvAlgo",
    "PointToVoxel",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "__version__",
    "gather_features_by_pc_voxel_id",
]
