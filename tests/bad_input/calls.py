"""Every public call of the package, with the kind of each argument."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

import polykern as pk
from bad_input.arguments import (
    GRID,
    Boxes,
    Call,
    Costs,
    Count,
    Fractions,
    Indices,
    Labels,
    Lengths,
    Number,
    Offsets,
    Points,
    Qualities,
    Sites,
    Values,
    Weights,
)
from polykern import nn, plot, sparse
from polykern.compat import (
    boundaryformer,
    detectron2,
    knn_cuda,
    maskrcnn,
    msn,
    pointnet2,
    pointnet2_modules,
    pointops,
    pytorch3d,
    spconv,
    tensorview,
)
from polykern.compat import torch_cluster as cluster
from polykern.compat import torch_scatter as scatter
from polykern.compat import torchvision as vision

# Results, base classes and names that take no data. The calls below make or use them.
NO_INPUT = """info Info Matching Neighbors InvertedIndex sparse.Rulebook sparse.Voxels plot.Picture plot.Style
    TransportPlan nn.SparseGlobalAvgPool nn.SparseGlobalMaxPool
    nn.SparseModule compat.install compat.spconv.ConvAlgo compat.spconv.SparseModule compat.spconv.SparseConvolution"""
# Those that take paths only, and their results. test_compare.py and test_files.py have their bad input.
NO_INPUT += " compare_files read_clouds Comparison FileComparison"
# More of the first kind, and spconv's layers that share the code of a row below, or only hand their input to PyTorch.
_SPCONV = """SubMConv4d SparseConv4d SparseConvTranspose4d SparseInverseConv4d SparseMaxPool4d SparseMaxPool
    SparseAvgPool AddTable AddTableMisaligned ConcatTable JoinTable Identity RemoveDuplicate RemoveGrid SparseReLU
    SparseBatchNorm SparseSyncBatchNorm SparseIdentity SparseGlobalAvgPool SparseGlobalMaxPool
    SubMConv1d SparseConv1d SparseConvTranspose1d SparseInverseConv1d SparseMaxPool1d SparseAvgPool1d
    assign_name_for_sparse_modules expand_nd is_sparse_conv is_spconv_module"""
NO_INPUT += "".join(f" compat.spconv.{name}" for name in _SPCONV.split())
# torch_scatter's functions that share the layouts and the operators of a row below.
_IN_A_ROW = ("scatter_sum", "scatter_mean", "scatter_max", "gather_coo", "__version__")
NO_INPUT += "".join(f" compat.torch_scatter.{name}" for name in scatter.__all__ if name not in _IN_A_ROW)
# These only put PyTorch's own operations around calls that have a row, or wrap a NumPy array.
for _module in (pointops, pointnet2_modules, tensorview):
    _path = _module.__name__.removeprefix("polykern.")
    NO_INPUT += "".join(f" {_path}.{name}" for name in _module.__all__ if callable(getattr(_module, name)))

X, Y, POLYGONS = Points("B N D"), Points("B M D"), Points("B N 2")
XYZ, CENTRES, PACKED = Points("B N 3"), Points("B M 3"), Points("N D")
LENGTHS, OTHER_LENGTHS, OFFSETS = Lengths("B", "N"), Lengths("B", "M"), Offsets("B", "N")
SEARCH = {"points": X, "queries": Y, "k": Count("K"), "lengths": LENGTHS, "query_lengths": OTHER_LENGTHS}
PACKED_SEARCH = {"points": PACKED, "queries": Points("M D"), "offsets": OFFSETS, "query_offsets": Offsets("B", "M")}
PAIRS = {"x": X, "y": Y, "x_lengths": LENGTHS, "y_lengths": OTHER_LENGTHS}
IMAGE = {"height": Count("H"), "width": Count("W")}
FALLOFF = {"inv_smoothness": Number(2.0), "pixel_center": Number(0.5)}
BANDS = {"low": Number(0.2), "high": Number(0.4)}
SCENE = {"boxes": Boxes("B N 4"), "anchors": Boxes("M 4"), "lengths": LENGTHS}
SCATTER = {"rows": Values("M C"), "indices": Indices("M", "N")}
SPARSE = {"features": Values("N C"), "coords": Sites("N 3")}
WEIGHT, SHAPE = Values("O 3 3 C"), (GRID, GRID)


def set_threads(count):
    before = pk.info().threads
    try:
        pk.set_threads(count)
        return np.array(pk.info().threads)
    finally:
        pk.set_threads(before)


def through_file(points):
    with tempfile.TemporaryDirectory() as folder:
        pk.write_points(Path(folder, "points.ply"), points)
        return pk.read_points(Path(folder, "points.ply"))


def atss(boxes, anchors, **options):
    return pk.match_atss(boxes, anchors, list(getattr(anchors, "shape", ())[-2:-1]), **options)


def inverted(rows, indices, size):
    table = pk.invert_indices(indices, size)
    return pk.gather(pk.scatter_add(rows, table), table)


def voxelize(points, **options):
    voxels = sparse.voxelize(points, **options)
    return voxels.indices, voxels.features, voxels.coords, voxels.counts


def rulebook(coords, side, **options):
    rules = sparse.rulebook(coords, (side, GRID), **options)
    return rules.out_coords, rules.neighbors


def on_rules(function):
    def call(coords, **arrays):
        return function(rules=sparse.rulebook(coords, SHAPE, 3, submanifold=True), **arrays)

    return call


def picture(function):
    return lambda side, **arrays: np.frombuffer(function(size=(side, 64), **arrays).png(), np.uint8)


def module(kind, *options):
    """Builds a module from the arguments named in `options`, and calls it on the rest."""
    return lambda **given: kind(**{name: given.pop(name) for name in options})(**given)


def network(layers, sequence, to_dense):
    def call(features, coords, kernel_size, batch_size):
        model = sequence(*layers(kernel_size)).to(features.device)
        for parameter in model.parameters():
            parameter.data = torch.arange(parameter.numel()).cos().view(parameter.shape).to(features.device)
        model = model.double() if features.dtype == torch.float64 else model
        return to_dense(model, features, coords, batch_size)

    return call


def sparse_layers(dims):
    def own(size):
        kinds = "SubmanifoldConv", "SparseConv", "SparseInverseConv", "SparseConvTranspose"
        return [getattr(nn, f"{kind}{dims}d")(2, 2, size) for kind in kinds] + [
            getattr(nn, kind)(size) for kind in (pool, average)
        ]

    def drop_in(size):
        kinds = "SubMConv", "SparseConv", "SparseInverseConv", "SparseConvTranspose"
        layers = [getattr(spconv, f"{kind}{dims}d")(2, 2, size, indice_key=kind[:6]) for kind in kinds]
        return [*layers, getattr(spconv, pool)(size), getattr(spconv, average)(size), spconv.ToDense()]

    def on_drop_in(model, features, coords, batch_size):
        return model(spconv.SparseConvTensor(features, coords, shape, batch_size))

    pool, average, shape = f"SparseMaxPool{dims}d", f"SparseAvgPool{dims}d", (GRID,) * dims
    arguments = {"features": Values("N 2"), "coords": Sites(f"N {1 + dims}"), "kernel_size": Count(2)}
    row = partial(Call, result="1 2" + " ?" * dims, tensors=True, batch_size=Count(1), **arguments)
    shared = [f"{kind}{dims}d" for kind in ("SparseConv", "SparseInverseConv", "SparseConvTranspose", "SparseMaxPool")]
    shared.append("SparseSequential")
    yield row(
        " ".join(f"nn.{name}" for name in (f"SubmanifoldConv{dims}d", "SparseTensor", average, *shared)),
        network(own, nn.SparseSequential, lambda model, *x: model(nn.SparseTensor(*x[:2], shape, x[2])).dense()),
    )
    yield row(
        " ".join(
            f"compat.spconv.{name}" for name in (f"SubMConv{dims}d", "SparseConvTensor", "ToDense", average, *shared)
        ),
        network(drop_in, spconv.SparseSequential, on_drop_in),
    )


def point_to_voxel(pc, size, most):
    voxels, _, _, numbers = spconv.PointToVoxel([size] * 3, [0] * 3 + [8] * 3, 3, most, 2).generate_voxel_with_id(pc)
    return spconv.gather_features_by_pc_voxel_id(voxels.sum(1), numbers)


def operations():
    yield Call("set_threads", set_threads, "", count=Count(2))
    yield Call("write_points read_points", through_file, "? 3", host=True, points=Values("N 3"))
    fps = partial(pk.fps, return_radii=True)
    yield Call("fps", fps, "B K", needs="D", points=X, k=Count("K"), lengths=LENGTHS, start=Count(0))
    yield Call("fps", fps, "?", needs="B D", points=PACKED, ratio=Number(0.5), offsets=OFFSETS)
    yield Call("fps", fps, "B ?", needs="D", points=X, ratio=Number(0.5), start=Indices("B", "N"))
    picked = Indices("B 1", "N")
    yield Call("fps", fps, "B ?", needs="N D", tensors=True, points=X, ratio=Number(0.5), picked=picked)
    yield Call("knn", pk.knn, "B M K", needs="D", **SEARCH)
    yield Call("knn", pk.knn, "M K", needs="B D", k=Count("K"), **PACKED_SEARCH)
    yield Call("knn", partial(pk.knn, norm=1), "B M K", needs="D", **SEARCH)
    yield Call("ball_query", pk.ball_query, "B M K", needs="D", radius=Number(5.0), **SEARCH)
    lists = {name: value for name, value in SEARCH.items() if name != "k"}
    yield Call("radius_search", pk.radius_search, "?", needs="D", radius=Number(5.0), **lists)
    yield Call("chamfer", pk.chamfer, "B", needs="D", **PAIRS)
    yield Call("compare", pk.compare, "B", needs="D", threshold=Number(5.0), **PAIRS)
    yield Call("emd", lambda **given: pk.emd(**given)[:3], "B", needs="D", tolerance=Number(0.0), **PAIRS)
    weighted = {"x_weights": Weights("B N"), "y_weights": Weights("B M"), "tolerance": Number(0.0), **PAIRS}
    yield Call("transport", lambda **given: pk.transport(**given)[:1], "B", needs="D", **weighted)
    sets = {"a": X, "b": Points("O M D"), "a_lengths": LENGTHS, "b_lengths": Lengths("O", "M")}
    yield Call("emd_matrix", pk.emd_matrix, "B O", needs="D", tolerance=Number(0.0), **sets)

    shapes = {"vertices": POLYGONS, "lengths": LENGTHS, **FALLOFF}
    rings = {"ring_offsets": Offsets("B", "N"), "shape_offsets": Offsets("B", "B")}
    yield Call("rasterize", pk.rasterize, "B H W", **shapes, **IMAGE)
    coverage = partial(pk.rasterize, mode="coverage")
    yield Call("rasterize", coverage, "B H W", needs="B", vertices=Points("N 2"), **rings, **IMAGE)
    yield Call("rasterize_backward", pk.rasterize_backward, "B N 2", image_gradient=Values("B H W"), **shapes)
    yield Call("polygon_dice", pk.polygon_dice, "B", target=Fractions("B H W"), **shapes)
    masks = {"segmentations": Points("N 2"), "boxes": Boxes("B 4"), **rings, **IMAGE}
    yield Call("coco_masks", pk.coco_masks, "B H W", needs="B", **masks)

    match = partial(pk.match, allow_low_quality=True, return_quality=True)
    yield Call("match", match, "B M", quality=Qualities("B N M"), lengths=LENGTHS, rescue_floor=Number(0.1), **BANDS)
    crowds = {"crowds": Boxes("B K 4"), "crowd_lengths": Lengths("B", "K"), "crowd_threshold": Number(0.9)}
    yield Call("match_boxes", partial(pk.match_boxes, allow_low_quality=True), "B M", **SCENE, **crowds, **BANDS)
    yield Call("match_atss", atss, "B M", topk=Count(3), **SCENE)
    cuboids = {"boxes": Points("B N 7"), "anchors": Points("M 7"), "lengths": LENGTHS}
    yield Call("match_boxes", partial(pk.match_boxes, format="3d", rescue="claim"), "B M", **cuboids, **BANDS)

    yield Call("box_iou", pk.box_iou, "B N M", a=Boxes("B N 4"), b=Boxes("B M 4"))
    yield Call(
        "box_iou", partial(pk.box_iou, format="rotated", aligned=True), "B N", a=Points("B N 5"), b=Points("B N 5")
    )
    detections = {"boxes": Boxes("B N 4"), "scores": Qualities("B N"), "threshold": Number(0.5), "lengths": LENGTHS}
    yield Call("nms", pk.nms, "B K", max_kept=Count("K"), **detections)
    cuboids = detections | {"boxes": Points("B N 7"), "classes": Labels("B N")}
    yield Call("nms", partial(pk.nms, format="3d"), "B N", **cuboids)
    yield Call("points_in_boxes", pk.points_in_boxes, "B N", points=XYZ, boxes=Points("B M 7"))
    yield Call("assign", pk.assign, "B N", cost=Costs("B N M"), row_lengths=LENGTHS, column_lengths=OTHER_LENGTHS)

    yield Call("gather", pk.gather, "M K C", loose="indices", features=Values("N C"), indices=Indices("M K", "N"))
    yield Call("scatter_add", pk.scatter_add, "N C", size=Count("N"), **SCATTER)
    yield Call("scatter_add", pk.scatter_add, "N C", out=Values("N C"), **SCATTER)
    batch = {"rows": Values("B M C"), "indices": Indices("B M", "N")}
    yield Call("gather", pk.gather, "B M C", loose="indices", features=Values("B N C"), indices=batch["indices"])
    yield Call("scatter_add", partial(pk.scatter_add, batched=True), "B N C", size=Count("N"), **batch)
    yield Call("scatter_reduce", partial(pk.scatter_reduce, reduce="max"), "N C", size=Count("N"), **SCATTER)
    segments = {"rows": Values("N C"), "offsets": OFFSETS}
    yield Call("segment_reduce", partial(pk.segment_reduce, reduce="max"), "B C", needs="B", **segments)
    terms = {"indices": Indices("M K", "N"), "weights": Values("M K")}
    yield Call("interpolate", pk.interpolate, "M C", features=Values("N C"), **terms)
    yield Call("invert_indices", inverted, "M C", size=Count("N"), **SCATTER)

    cloud = {"points": X, "voxel_size": Number(4.0), "features": Values("B N C"), "lengths": LENGTHS}
    yield Call("sparse.voxelize", voxelize, "B N", needs="D", align=Count(2), **cloud)
    window = {"kernel_size": Count(2), "stride": Count(2), "padding": Count(1), "dilation": Count(1)}
    yield Call("sparse.rulebook", rulebook, "? 3", coords=Sites("N 3"), side=Count(GRID), **window)
    yield Call("sparse.conv", on_rules(sparse.conv), "N O", weight=WEIGHT, bias=Values("O"), **SPARSE)
    depthwise = {"features": Values("N 4"), "weight": Values("4 3 3 1"), "coords": Sites("N 3"), "groups": Count(4)}
    yield Call("sparse.conv", on_rules(sparse.conv), "N 4", **depthwise)
    gradient = {"gradient": Values("N O"), "coords": Sites("N 3")}
    yield Call("sparse.conv_input_gradient", on_rules(sparse.conv_input_gradient), "N C", weight=WEIGHT, **gradient)
    yield Call("sparse.conv_weight_gradient", on_rules(sparse.conv_weight_gradient), "O 3 3 C", **SPARSE | gradient)
    halves = {"features": Values("N 4"), "gradient": Values("N 2"), "coords": Sites("N 3"), "groups": Count(2)}
    yield Call("sparse.conv_weight_gradient", on_rules(sparse.conv_weight_gradient), "2 3 3 2", **halves)
    yield Call("sparse.max_pool", on_rules(sparse.max_pool), "N C", **SPARSE)
    yield Call("sparse.average_pool", on_rules(sparse.average_pool), "N C", **SPARSE)
    to_dense = partial(sparse.to_dense, spatial_shape=SHAPE)
    yield Call("sparse.to_dense", to_dense, "2 C 4 4", batch_size=Count(2), **SPARSE)
    yield Call("sparse.from_dense", sparse.from_dense, "? C", dense=Values("B C H W"))


def pictures():
    for name, arguments in {
        "points": {"points": Values("N 3"), "color": Values("N")},
        "samples": {"points": Values("N 3"), "indices": Indices("K", "N")},
        "matching": {"x": Values("N 3"), "y": Values("M 3"), "assignment": Indices("N", "M")},
        "mask": {"image": Values("H W"), "polygons": Values("N 2")},
        "boxes": {"boxes": Boxes("N 4"), "anchors": Boxes("M 4"), "matches": Indices("M", "N")},
        "voxels": {"coords": Indices("N 3", "M"), "values": Values("N")},
    }.items():
        yield Call(f"plot.{name}", picture(getattr(plot, name)), "?", host=True, side=Count(64), **arguments)


def modules():
    row = partial(Call, tensors=True)
    for name, arguments in {
        "EMDLoss": PAIRS,
        "ChamferLoss": PAIRS,
        "PolygonDiceLoss": {"vertices": POLYGONS, "target": Fractions("B H W"), "lengths": LENGTHS},
    }.items():
        options = {"tolerance": 0} if name == "EMDLoss" else {}
        yield row(f"nn.{name}", getattr(nn, name)(reduction="none", **options), "B", needs="D", **arguments)
    for dims in (2, 3):
        yield from sparse_layers(dims)


def drop_ins():
    def row(name, function, result, **arguments):
        return Call(f"compat.{name}", function, result, tensors=True, **arguments)

    yield row("msn.emdModule", msn.emdModule(), "B N", input1=XYZ, input2=XYZ, eps=Number(0.0), iters=Count(1))
    polygon = module(boundaryformer.SoftPolygon, "inv_smoothness")
    yield row("boundaryformer.SoftPolygon", polygon, "B H W", vertices=POLYGONS, inv_smoothness=Number(2.0), **IMAGE)
    matrix = {"match_quality_matrix": Qualities("N M")}
    proposals = partial(maskrcnn.match_proposals, allow_low_quality_matches=True, high_th=0.9)
    batch = {"match_quality_matrix": Qualities("B N M"), "low_th": Number(0.2)}
    yield row("maskrcnn.match_proposals", proposals, "B M", **batch)
    yield row("torchvision.Matcher", vision.Matcher(0.9, 0.2, True), "M", needs="N M", **matrix)
    ssd = module(vision.SSDMatcher, "threshold")
    yield row("torchvision.SSDMatcher", ssd, "M", needs="N M", threshold=Number(0.5), **matrix)
    yield row("detectron2.Matcher", detectron2.Matcher([0.2, 0.4], [0, -1, 1], True), "M", **matrix)

    two, clouds = {"x": PACKED, "y": Points("M D")}, {"needs": "D"}
    packed = {"src": PACKED, "ptr": OFFSETS, "ratio": Number(0.5)}
    yield row("torch_cluster.fps", partial(cluster.fps, random_start=False), "?", needs="B D", loose="src", **packed)
    most, near = {"most": Count("K"), **clouds}, {"r": Number(5.0)}
    for name, call, arguments in [
        ("knn", lambda x, y, most: cluster.knn(x, y, most), two),
        ("radius", lambda x, y, r, most: cluster.radius(x, y, r, max_num_neighbors=most), two | near),
        ("knn_graph", lambda x, most: cluster.knn_graph(x, most), {"x": PACKED}),
        ("radius_graph", lambda x, r, most: cluster.radius_graph(x, r, max_num_neighbors=most), {"x": PACKED} | near),
    ]:
        yield row(f"torch_cluster.{name}", call, "2 ?", loose="x y", **arguments, **most)
    yield row("torch_cluster.nearest", cluster.nearest, "N", loose="x y", needs="D M", **two)
    grid = {"loose": "pos", "needs": "D", "pos": PACKED}
    yield row(
        "torch_cluster.grid_cluster", lambda pos: cluster.grid_cluster(pos, pos.new_ones(pos.shape[1:2])), "N", **grid
    )

    by_index = {"src": Values("M C"), "index": Indices("M", "N"), "loose": "src index", "dim_size": Count("N")}
    for name, result in [("scatter_sum", "N C"), ("scatter_mean", "N C"), ("scatter_max", "N C")]:
        yield row(f"torch_scatter.{name}", partial(getattr(scatter, name), dim=0), result, **by_index)
    yield row(
        "torch_scatter.gather_coo",
        scatter.gather_coo,
        "M C",
        src=Values("N C"),
        index=Indices("M", "N"),
        loose="src index",
    )

    features, triples = Values("B C N"), Indices("B M 3", "N")
    ball = {"radius": Number(5.0), "nsample": Count("K"), "xyz": XYZ, "new_xyz": CENTRES}
    for name, result, arguments in [
        ("furthest_point_sample", "B K", {"xyz": XYZ, "npoint": Count("K")}),
        ("gather_operation", "B C M", {"features": features, "idx": Indices("B M", "N")}),
        ("grouping_operation", "B C M 3", {"features": features, "idx": triples}),
        ("ball_query", "B M K", ball),
        ("three_nn", "B M 3", {"unknown": CENTRES, "known": XYZ}),
        ("three_interpolate", "B C M", {"features": features, "idx": triples, "weight": Values("B M 3")}),
    ]:
        yield row(f"pointnet2.{name}", getattr(pointnet2, name), result, **arguments)
    group = module(pointnet2.QueryAndGroup, "radius", "nsample")
    yield row("pointnet2.QueryAndGroup", group, "B ? M K", needs="N", features=features, **ball)
    group_all = partial(pointnet2.GroupAll(), new_xyz=None)
    yield row("pointnet2.GroupAll", group_all, "B ? 1 N", xyz=Values("B N 3"), features=features)

    yield row("knn_cuda.KNN compat.knn_cuda.knn", knn_cuda.KNN(1, True), "B M 1", needs="N D", ref=X, query=Y)

    search = {"p1": Y, "p2": X, "lengths1": OTHER_LENGTHS, "lengths2": LENGTHS, "K": Count("K"), **clouds}
    for name, result, arguments in [
        ("sample_farthest_points", "B K D", {"points": X, "lengths": LENGTHS, "K": Count("K"), **clouds}),
        ("knn_points", "B M K", search),
        ("knn_gather", "B M 3 C", {"x": Values("B N C"), "idx": triples}),
        ("ball_query", "B M K", {"radius": Number(5.0), **search}),
        ("masked_gather", "B M K D", {"points": Values("B N D"), "idx": Indices("B M K", "N")}),
        ("chamfer_distance", "", {**PAIRS, **clouds}),
    ]:
        yield row(f"pytorch3d.{name}", getattr(pytorch3d, name), result, **arguments)
    names = "spconv.PointToVoxel compat.spconv.gather_features_by_pc_voxel_id"
    yield row(names, point_to_voxel, "N 3", pc=Values("N 3"), size=Number(4.0), most=Count(3))


CALLS = [*operations(), *pictures(), *modules(), *drop_ins()]
