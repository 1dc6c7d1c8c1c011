"""A correction to `torch_geometric.typing`, where PyG notes which extensions it has.

PyG takes any pyg_lib that imports for one with samplers and random walks. That must not keep it from working ones:
torch_sparse's, or before version 2.8 torch_cluster's. Otherwise the flag stays, because scripts test it.
"""

import sys

from ._install import _is_stand_in

__all__ = ["WITH_PYG_LIB"]

_FLAGS = vars(sys.modules["torch_geometric.typing"])
_HAS_OTHERS = _FLAGS.get("WITH_TORCH_SPARSE") or "WITH_TORCH_CLUSTER" in _FLAGS

WITH_PYG_LIB = _FLAGS.get("WITH_PYG_LIB", False) and not (_HAS_OTHERS and _is_stand_in("pyg_lib"))
