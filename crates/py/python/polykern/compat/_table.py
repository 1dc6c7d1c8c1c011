"""Which import path each stand-in serves."""

from __future__ import annotations

from typing import Literal, NamedTuple


class StandIn(NamedTuple):
    """One module of `polykern.compat`, and the places where it takes another's."""

    library: str
    """The name by which `install` knows it."""
    source: str | None
    """The module whose `__all__` it offers. None offers nothing, and only lets the import succeed."""
    paths: tuple[str, ...]
    """Import paths. "*.name" is a module of that name at the top or in any package, since forks rename theirs."""
    serves: Literal["named or missing", "named", "missing", "installed"] = "named or missing"
    """When: if `install` names its library, if the original is not installed, or either. "installed" corrects a
    module that draws a wrong conclusion from the presence of the library's other stand-ins."""
    is_compiled: bool = False
    """Wrappers import all of a compiled module's names at once, so one that is not offered fails only when called."""
    is_cuda_only: bool = False
    """The original has no CPU code, so its users move their tensors to a GPU without asking whether there is one."""
    may_come_late: bool = False
    """Its names work beside the original's, so that they can replace those of a module that is already imported."""
    compiles_on_import: bool = False
    """The original is Python that compiles CUDA code as it is imported. Where that fails, it counts as missing."""


def _under(package: str, submodules: str) -> tuple[str, ...]:
    return package, *(f"{package}.{name}" for name in submodules.split())


def _compiled(library: str, source: str | None, *paths: str) -> StandIn:
    return StandIn(library, source and f"_extensions.{source}", paths, is_compiled=True, is_cuda_only=True)


def _import_only(*names: str) -> list[StandIn]:
    return [_compiled(name, None, f"*.{name}" if name.endswith(("_cuda", "_ext")) else name) for name in names]


STAND_INS = [
    # Sparse convolution
    StandIn("spconv", "spconv", ("spconv", "spconv.pytorch")),
    StandIn("spconv", "spconv.constants", ("spconv.constants",), "missing"),
    StandIn("spconv", "spconv.core", ("spconv.core", "spconv.pytorch.core")),
    StandIn("spconv", "spconv.tables", tuple(f"spconv.pytorch.{name}" for name in ("identity", "spatial", "tables"))),
    StandIn("spconv", "spconv.utils", ("spconv.utils", "spconv.pytorch.utils")),
    *[
        StandIn("spconv", f"spconv.{name}", (f"spconv.pytorch.{name}",))
        for name in ("conv", "functional", "modules", "ops", "pool")
    ],
    StandIn("spconv", None, ("cumm",), "missing"),
    StandIn("spconv", "tensorview", ("cumm.tensorview",), "missing"),
    # Scatter
    StandIn("torch_scatter", "torch_scatter", ("torch_scatter",)),
    StandIn("torch_scatter", "torch_scatter.utils", ("torch_scatter.utils",)),
    StandIn("torch_scatter", "torch_scatter.composite", _under("torch_scatter.composite", "logsumexp softmax std")),
    *[
        StandIn("torch_scatter", f"torch_scatter._{name}", (f"torch_scatter.{name}",))
        for name in ("scatter", "segment_coo", "segment_csr")
    ],
    # Graphs
    StandIn("torch_cluster", "_extensions.torch_cluster", ("torch_cluster",), is_compiled=True),
    *[
        StandIn("torch_cluster", "torch_cluster", (f"torch_cluster.{name}",), is_compiled=True)
        for name in ("fps", "graclus", "grid", "knn", "nearest", "radius", "rw", "sampler")
    ],
    StandIn("pyg_lib", "_extensions.pyg_lib", ("pyg_lib",), "missing"),
    StandIn("pyg_lib", "_extensions.pyg_lib", ("pyg_lib.ops",)),
    StandIn("pyg_lib", None, ("pyg_lib.sampler",), "missing", is_compiled=True),
    StandIn("pyg_lib", "_pyg_flags", ("torch_geometric.typing",), "installed", may_come_late=True),
    # PyTorch3D
    StandIn("pytorch3d", None, ("pytorch3d",)),
    StandIn(
        "pytorch3d",
        "pytorch3d",
        _under("pytorch3d.ops", "ball_query knn sample_farthest_points utils") + _under("pytorch3d.loss", "chamfer"),
        may_come_late=True,
    ),
    StandIn("pytorch3d", "_extensions.pytorch3d", ("pytorch3d._C",), "missing", is_compiled=True),
    # 3-D detection
    _compiled("iou3d_nms_cuda", "iou3d_nms_cuda", "*.iou3d_nms_cuda", "iou3d_cuda"),
    _compiled("roiaware_pool3d_cuda", "roiaware_pool3d_cuda", "*.roiaware_pool3d_cuda"),
    _compiled("mmcv", "mmcv", "mmcv._ext"),
    StandIn("pcdet", "_extensions.pcdet_version", ("pcdet.version",), "missing"),
    StandIn("rotate_iou", "_extensions.rotate_iou", ("*.rotate_iou",), compiles_on_import=True),
    # PointNet++ and its forks
    _compiled("pointnet2_batch_cuda", "pointnet2_batch", "*.pointnet2_batch_cuda", "*.pointnet2_cuda"),
    _compiled("pointnet2_stack_cuda", "pointnet2_stack", "*.pointnet2_stack_cuda"),
    StandIn("pointnet2", None, ("pointnet2",), "missing"),
    _compiled("pointnet2", "pointnet2", "pointnet2._ext"),
    StandIn("pointnet2_ops", None, ("pointnet2_ops",)),
    _compiled("pointnet2_ops", "pointnet2", "pointnet2_ops._ext"),
    StandIn("pointnet2_ops", "pointnet2_modules", ("pointnet2_ops.pointnet2_modules",), "missing"),
    StandIn("pointnet2_ops", "pointnet2", ("pointnet2_ops.pointnet2_utils",), is_cuda_only=True),
    StandIn("pointops", "pointops", ("pointops",), "missing", is_cuda_only=True),
    _compiled("pointops", "pointops", "pointops._C"),
    _compiled("pointops_cuda", "pointops_cuda", "*.pointops_cuda", "*.pointops2_cuda"),
    StandIn("knn_cuda", "knn_cuda", ("knn_cuda",), is_cuda_only=True, compiles_on_import=True),
    # Losses of point clouds and polygons
    _compiled("chamfer", "chamfer", "chamfer", "chamfer_2D", "chamfer_3D", "chamfer_5D", "chamfer_6D"),
    _compiled("emd", "emd", "emd"),
    _compiled("emd_cuda", "approximate_emd", "*.emd_cuda"),
    _compiled("native_rasterizer", "native_rasterizer", "native_rasterizer"),
    StandIn("emd_module", "msn", ("emd_module",)),
    StandIn("diff_ras", None, ("diff_ras",)),
    StandIn("diff_ras", "boundaryformer", ("diff_ras.polygon",)),
    # 2-D detection
    StandIn("detectron2", "detectron2", ("detectron2.modeling.matcher",), "named", may_come_late=True),
    StandIn("maskrcnn_benchmark", "maskrcnn", ("maskrcnn_benchmark._C",), is_compiled=True, may_come_late=True),
    StandIn("torchvision", "torchvision", ("torchvision.models.detection._utils",), "named", may_come_late=True),
    # Kernels that are no part of polykern's job, which repositories import beside those that are
    *_import_only("bev_pool_ext", "ingroup_inds_cuda", "roipoint_pool3d_cuda", "roipool3d_cuda"),
    *_import_only("cubic_feature_sampling", "gridding", "gridding_distance", "expansion_penalty", "MDS"),
    *_import_only("MultiScaleDeformableAttention"),
]
