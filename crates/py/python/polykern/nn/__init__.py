"""PyTorch modules. Importing this package imports PyTorch, and registers every operator with it."""

from .._torch import operators as _operators  # noqa: F401
from ._losses import ChamferLoss as ChamferLoss
from ._losses import EMDLoss as EMDLoss
from ._losses import PolygonDiceLoss as PolygonDiceLoss
from ._sparse_layers import SparseAvgPool2d as SparseAvgPool2d
from ._sparse_layers import SparseAvgPool3d as SparseAvgPool3d
from ._sparse_layers import SparseConv2d as SparseConv2d
from ._sparse_layers import SparseConv3d as SparseConv3d
from ._sparse_layers import SparseConvTranspose2d as SparseConvTranspose2d
from ._sparse_layers import SparseConvTranspose3d as SparseConvTranspose3d
from ._sparse_layers import SparseGlobalAvgPool as SparseGlobalAvgPool
from ._sparse_layers import SparseGlobalMaxPool as SparseGlobalMaxPool
from ._sparse_layers import SparseInverseConv2d as SparseInverseConv2d
from ._sparse_layers import SparseInverseConv3d as SparseInverseConv3d
from ._sparse_layers import SparseMaxPool2d as SparseMaxPool2d
from ._sparse_layers import SparseMaxPool3d as SparseMaxPool3d
from ._sparse_layers import SparseModule as SparseModule
from ._sparse_layers import SparseSequential as SparseSequential
from ._sparse_layers import SubmanifoldConv2d as SubmanifoldConv2d
from ._sparse_layers import SubmanifoldConv3d as SubmanifoldConv3d
from ._sparse_tensor import SparseTensor as SparseTensor
