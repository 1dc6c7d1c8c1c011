//! Every public call. This file is a module of both `host` and `device`, which say what its names mean.

use super::{Given, Read, api, sparse_api, writable};
use crate::boxes::{Format, IouOptions, NmsOptions};
use crate::matcher::{self, AtssOptions, Rescue};
use crate::neighbors::{BallOptions, ChamferOptions, CompareOptions, KnnOptions, RadiusOptions};
use crate::raster::{self, Dice, Layout, Mode};
use crate::rows::Reduction;
use crate::sparse::{RulebookOptions, VoxelOptions};
use crate::tests::bad_input::Call;
use crate::tests::bad_input::values::Argument::*;
use crate::tests::bad_input::values::GRID;
use crate::{Result, Sizes, assignment, emd, fps};

/// `run` takes the arguments by their place, and gives the results. The first has the axes `result`.
macro_rules! call {
    ($name:literal, $result:literal, $arguments:expr, |$given:ident| $run:expr) => {
        (Call { name: $name, result: $result, arguments: $arguments.to_vec() }, (|$given| $run) as Run)
    };
}

macro_rules! read {
    ($($array:expr),*) => { Ok(vec![$($array.read()?),*]) };
}

pub type Run = fn(&Given) -> Result<Vec<ndarray::ArrayD<f64>>>;

fn sizes<'a>(given: &'a Given, at: usize) -> Sizes<'a> {
    given.table(at).map_or(Sizes::Full, Sizes::Lengths)
}

fn offsets<'a>(given: &'a Given, at: usize) -> Sizes<'a> {
    given.table(at).map_or(Sizes::Full, Sizes::Offsets)
}

fn segments<'a>(given: &'a Given, at: usize) -> crate::Ints<'a> {
    given.table(at).unwrap_or(crate::Ints::Host(&[]))
}

fn polygons<'a>(given: &'a Given, at: usize) -> raster::Options<'a> {
    raster::Options::default().layout(given.table(at).map_or(Layout::Full, Layout::Lengths))
}

fn rules(given: &Given, at: usize) -> Result<sparse_api::Rulebook> {
    run!(given, sparse_api::rulebook, given.index(at), &[GRID; 2], &RulebookOptions::new(&[3]).submanifold(true))
}

pub fn all() -> impl Iterator<Item = (Call, Run)> {
    [points(), shapes(), boxes(), rows()].into_iter().flatten()
}

fn points() -> Vec<(Call, Run)> {
    let (x, y, lengths, others) = (Points("BND"), Points("BMD"), Lengths('N'), Lengths('M'));
    vec![
        call!("fps", "BK", [x, Count('K'), lengths], |g| {
            let found = run!(g, api::fps, g.real(0), g.count(1), &fps::Options::default().sizes(sizes(g, 2)))?;
            read!(found.indices)
        }),
        call!("fps", "?", [Points("ND"), Number(0.5), Offsets('N')], |g| {
            let options = fps::Options::default().sizes(offsets(g, 2));
            read!(run!(g, api::fps, g.real(0), fps::Count::Ratio(g.number(1)), &options)?.indices)
        }),
        call!("knn", "BMK", [x, y, Count('K'), lengths, others], |g| {
            let options = KnnOptions::default().sizes(sizes(g, 3)).query_sizes(sizes(g, 4));
            let found = run!(g, api::knn, g.real(0), g.real(1), g.count(2), &options)?;
            read!(found.indices, found.distances)
        }),
        call!(
            "ball_query",
            "MK",
            [Points("ND"), Points("MD"), Number(5.0), Count('K'), Offsets('N'), Offsets('M')],
            |g| {
                let options = BallOptions::default().sizes(offsets(g, 4)).query_sizes(offsets(g, 5));
                read!(run!(g, api::ball_query, g.real(0), g.real(1), g.number(2), g.count(3), &options)?)
            }
        ),
        call!("radius_search", "?", [x, y, Number(5.0), lengths, others], |g| {
            let options = RadiusOptions::default().sizes(sizes(g, 3)).query_sizes(sizes(g, 4));
            let found = run!(g, api::radius_search, g.real(0), g.real(1), g.number(2), &options)?;
            read!(found.indices, found.offsets)
        }),
        call!("chamfer", "B", [x, y, lengths], |g| {
            read!(run!(g, api::chamfer, g.real(0), g.real(1), &ChamferOptions::default().x_sizes(sizes(g, 2)))?.cost)
        }),
        call!("compare", "B", [x, y, Number(0.5), lengths], |g| {
            let options = CompareOptions::default().threshold(g.number(2)).x_sizes(sizes(g, 3));
            let found = run!(g, api::compare, g.real(0), g.real(1), &options)?;
            read!(found.f_score, found.hausdorff, found.chamfer_l1, found.x_distances)
        }),
        call!("knn_backward", "BND", [Values("BND"), Values("BMD"), Indices("BMK", 'N'), Values("BMK")], |g| {
            let options = KnnOptions::default();
            let found = run!(g, api::knn_backward, g.real(0), g.real(1), g.index(2), g.real(3), &options)?;
            read!(found.0, found.1)
        }),
        call!(
            "chamfer_backward",
            "BND",
            [Values("BND"), Values("BMD"), Indices("BN", 'M'), Indices("BM", 'N'), Values("B")],
            |g| {
                let (nearest, options) = ([g.index(2), g.index(3)], ChamferOptions::default());
                let found = run!(g, api::chamfer_backward, g.real(0), g.real(1), nearest, g.real(4), &options)?;
                read!(found.0, found.1)
            }
        ),
        call!("emd", "B", [x, y, Number(0.0), lengths], |g| {
            let options = emd::Options::default().tolerance(g.number(2));
            let options = g.table(3).map_or(options, |lengths| options.x_lengths(lengths));
            read!(run!(g, api::emd, g.real(0), g.real(1), &options)?.cost)
        }),
        call!("emd_matrix", "BK", [x, Points("KMD")], |g| {
            read!(run!(g, api::emd_matrix, g.real(0), g.real(1), &emd::Options::default().tolerance(0.0))?)
        }),
        call!("emd_backward", "BND", [x, y, Indices("BN", 'M'), Values("B")], |g| {
            let (of_cost, options) = (Some(g.real_view(3)), emd::Options::default());
            read!(run!(g, api::emd_backward, g.real(0), g.real(1), g.index_view(2), of_cost, None, &options)?.x)
        }),
        call!("transport", "B", [x, y, Weights("BN"), Weights("BM"), Number(0.0), lengths], |g| {
            let options = emd::Options::default().tolerance(g.number(4));
            let options = g.table(5).map_or(options, |lengths| options.x_lengths(lengths));
            let (x_weights, y_weights) = (Some(g.real_view(2)), Some(g.real_view(3)));
            read!(run!(g, api::transport, g.real(0), g.real(1), x_weights, y_weights, &options)?.cost)
        }),
        call!(
            "transport_backward",
            "BND",
            [x, y, Indices("BK", 'N'), Indices("BK", 'M'), Values("BK"), Values("B")],
            |g| {
                let (sources, targets, options) = (g.index(2), g.index(3), emd::Options::default());
                read!(
                    run!(
                        g,
                        api::transport_backward,
                        g.real(0),
                        g.real(1),
                        sources,
                        targets,
                        g.real(4),
                        g.real(5),
                        &options
                    )?
                    .x
                )
            }
        ),
    ]
}

fn shapes() -> Vec<(Call, Run)> {
    let (vertices, lengths, images, each) = (Points("BN2"), Lengths('N'), Values("BHW"), Values("B"));
    vec![
        call!("rasterize", "BHW", [vertices, Count('H'), Count('W'), lengths, Number(2.0), Number(0.5)], |g| {
            let options = polygons(g, 3).inv_smoothness(g.number(4)).pixel_center(g.number(5));
            read!(run!(g, api::rasterize, g.real(0), g.count(1), g.count(2), &options)?)
        }),
        call!("rasterize_backward", "BN2", [vertices, images, lengths], |g| {
            read!(run!(g, api::rasterize_backward, g.real(0), g.real(1), &polygons(g, 2).mode(Mode::Coverage))?)
        }),
        call!("polygon_dice", "B", [vertices, Fractions("BHW"), lengths], |g| {
            read!(run!(g, api::polygon_dice, g.real(0), g.real(1), &polygons(g, 2))?.loss)
        }),
        call!("polygon_dice_backward", "BN2", [vertices, Fractions("BHW"), each, each, each, lengths], |g| {
            let dice = Dice::new(g.real_view(2), g.real_view(3));
            read!(run!(g, api::polygon_dice_backward, g.real(0), g.real(1), &dice, g.real(4), &polygons(g, 5))?)
        }),
        call!("coco_masks", "BHW", [Points("N2"), Count('H'), Count('W'), Offsets('N')], |g| {
            let layout = g.table(3).map_or(Layout::Full, Layout::Rings);
            read!(run!(g, api::coco_masks, g.double(0), g.count(1), g.count(2), layout)?)
        }),
        call!("coco_masks_in_boxes", "BHW", [vertices, Boxes("B4"), Count('H'), Count('W')], |g| {
            read!(run!(g, api::coco_masks_in_boxes, g.double(0), g.real(1), g.count(2), g.count(3), Layout::Full)?)
        }),
        call!("match_quality", "BM", [Values("BNM"), Number(2.0), lengths], |g| {
            let options = matcher::Options::new(g.number(1), 7.0).rescuing(Rescue::Claim);
            read!(run!(g, api::match_quality, g.real(0), g.table(2), &options)?.matches)
        }),
        call!("match_boxes", "BM", [Boxes("BN4"), Boxes("BM4"), Boxes("BK4"), Number(0.95)], |g| {
            let [boxes, crowds] = [0, 2].map(|at| matcher::Boxes::new(g.real_view(at)));
            let options = matcher::Options::new(0.2, 0.4).rescuing(Rescue::Keep);
            read!(run!(g, api::match_boxes, &boxes.ignoring(crowds, g.number(3)), g.real(1), &options)?.matches)
        }),
        call!("match_atss", "BM", [Boxes("BN4"), Boxes("M4"), Count('M'), Count('3')], |g| {
            let mut options = AtssOptions::new([g.count(2)]);
            options.topk = g.count(3);
            read!(run!(g, api::match_atss, &matcher::Boxes::new(g.real_view(0)), g.real(1), &options)?.matches)
        }),
    ]
}

fn boxes() -> Vec<(Call, Run)> {
    let (boxes, others, lengths) = (Boxes("BN4"), Boxes("BM4"), Lengths('N'));
    vec![
        call!("box_iou", "BNM", [boxes, others], |g| {
            read!(run!(g, api::box_iou, g.real(0), g.real(1), &IouOptions::default())?)
        }),
        call!("box_iou", "BNM", [Points("BN7"), Points("BM7")], |g| {
            read!(run!(g, api::box_iou, g.real(0), g.real(1), &IouOptions::default().format(Format::Cuboid))?)
        }),
        call!("box_iou_backward", "BN4", [boxes, others, Values("BNM")], |g| {
            let found = run!(g, api::box_iou_backward, g.real(0), g.real(1), g.real(2), &IouOptions::default())?;
            read!(found.0, found.1)
        }),
        call!("nms", "BK", [boxes, Values("BN"), Number(0.5), Count('K'), lengths], |g| {
            let options = NmsOptions { lengths: g.table(4), ..NmsOptions::default().max_kept(g.count(3)) };
            read!(run!(g, api::nms, g.real(0), g.real(1), None, g.number(2), &options)?)
        }),
        call!("points_in_boxes", "BN", [Points("BN3"), Points("BM7")], |g| {
            read!(run!(g, api::points_in_boxes, g.real(0), g.real(1))?)
        }),
        call!("assign", "BN", [Costs("BNM"), lengths, Lengths('M')], |g| {
            let options = assignment::Options { row_lengths: g.table(1), column_lengths: g.table(2), maximize: false };
            read!(run!(g, api::assign, g.real(0), &options)?)
        }),
    ]
}

fn rows() -> Vec<(Call, Run)> {
    let (features, rows, indices, weight) = (Values("NC"), Values("MC"), Indices("M", 'N'), Values("K33C"));
    vec![
        call!("gather", "MC", [features, indices], |g| read!(run!(g, api::gather, g.real(0), g.index(1))?)),
        call!("scatter_add scatter_add_into", "NC", [rows, indices, Count('N')], |g| {
            let options = Default::default();
            let mut out = run!(g, api::scatter_add, g.real(0), g.index(1), g.count(2), &options)?;
            run!(g, api::scatter_add_into, writable(&mut out), g.real(0), g.index(1), &options)?;
            read!(out)
        }),
        call!("invert_indices scatter_reduce scatter_add_inverted", "NC", [rows, indices, Count('N')], |g| {
            let inverted = run!(g, api::invert_indices, g.index(1), g.count(2))?;
            let mut out = run!(g, api::scatter_reduce, g.real(0), &inverted.view(), Reduction::Max)?.values;
            run!(g, api::scatter_add_inverted, writable(&mut out), g.real(0), &inverted.view())?;
            read!(out)
        }),
        call!("scatter_reduce_indices", "NC", [rows, indices, Count('N')], |g| {
            read!(
                run!(g, api::scatter_reduce_indices, g.real(0), g.index(1), g.count(2), Reduction::Mean, true)?.values
            )
        }),
        call!("scatter_reduce_backward", "MC", [features, indices, Trace("NC")], |g| {
            read!(run!(g, api::scatter_reduce_backward, g.real(0), g.index(1), g.trace(2), Reduction::Max)?)
        }),
        call!("segment_reduce", "BC", [rows, Offsets('M')], |g| {
            read!(run!(g, api::segment_reduce, g.real(0), segments(g, 1), Reduction::Min)?.values)
        }),
        call!("segment_reduce_backward", "MC", [Values("BC"), Offsets('M'), Count('M'), Trace("BC")], |g| {
            read!(run!(
                g,
                api::segment_reduce_backward,
                g.real(0),
                segments(g, 1),
                g.count(2),
                g.trace(3),
                Reduction::Min
            )?)
        }),
        call!("interpolate", "MC", [features, Indices("MK", 'N'), Values("MK")], |g| {
            read!(run!(g, api::interpolate, g.real(0), g.index(1), g.real(2))?)
        }),
        call!("interpolate_feature_gradient", "NC", [rows, Indices("MK", 'N'), Values("MK"), Count('N')], |g| {
            let options = Default::default();
            read!(run!(g, api::interpolate_feature_gradient, g.real(0), g.index(1), g.real(2), g.count(3), &options)?)
        }),
        call!("interpolate_weight_gradient", "MK", [rows, features, Indices("MK", 'N')], |g| {
            read!(run!(g, api::interpolate_weight_gradient, g.real(0), g.real(1), g.index(2))?)
        }),
        call!("voxelize", "BN", [Points("BND"), Number(4.0), Lengths('N')], |g| {
            let found =
                run!(g, sparse_api::voxelize, g.real(0), &VoxelOptions::new(&[g.number(1)]).sizes(sizes(g, 2)))?;
            read!(found.indices, found.coords, found.counts)
        }),
        call!("rulebook", "?3", [Sites, Count('4'), Count('2'), Count('2'), Count('1'), Count('1')], |g| {
            let options = RulebookOptions::new(&[g.count(2)]).stride(&[g.count(3)]);
            let options = options.padding(&[g.count(4)]).dilation(&[g.count(5)]);
            let rules = run!(g, sparse_api::rulebook, g.index(0), &[g.count(1), GRID], &options)?;
            read!(rules.out_coords(), rules.neighbors())
        }),
        call!("conv", "NK", [features, weight, Sites], |g| {
            read!(run!(g, sparse_api::conv, g.real(0), g.real(1), &rules(g, 2)?, None; &Default::default())?)
        }),
        call!("conv", "N4", [Values("N4"), Values("4331"), Sites, Count('4')], |g| {
            let rules = rules(g, 2)?.with_groups(g.count(3));
            read!(run!(g, sparse_api::conv, g.real(0), g.real(1), &rules, None; &Default::default())?)
        }),
        call!("conv_input_gradient", "NC", [Values("NK"), weight, Sites], |g| {
            read!(run!(g, sparse_api::conv_input_gradient, g.real(0), g.real(1), &rules(g, 2)?; &Default::default())?)
        }),
        call!("conv_weight_gradient", "K33C", [features, Values("NK"), Sites], |g| {
            read!(run!(g, sparse_api::conv_weight_gradient, g.real(0), g.real(1), &rules(g, 2)?; &Default::default())?)
        }),
        call!("max_pool", "NC", [features, Sites], |g| {
            read!(run!(g, sparse_api::max_pool, g.real(0), &rules(g, 1)?)?.values)
        }),
        call!("max_pool_backward", "NC", [features, Trace("NC"), Sites], |g| {
            read!(run!(g, sparse_api::max_pool_backward, g.real(0), g.trace(1), &rules(g, 2)?)?)
        }),
        call!("average_pool", "NC", [features, Sites], |g| {
            read!(run!(g, sparse_api::average_pool, g.real(0), &rules(g, 1)?)?.values)
        }),
        call!("average_pool_backward", "NC", [features, Trace("N"), Sites], |g| {
            read!(run!(g, sparse_api::average_pool_backward, g.real(0), g.trace(1), &rules(g, 2)?)?)
        }),
        call!("to_dense", "2C44", [features, Sites, Count('2'), Count('4')], |g| {
            read!(run!(g, sparse_api::to_dense, g.real(0), g.index(1), &[g.count(3), GRID], g.count(2))?)
        }),
        call!("to_dense_backward", "NC", [Values("2C44"), Sites], |g| {
            read!(run!(g, sparse_api::to_dense_backward, g.real(0), g.index(1))?)
        }),
        call!("from_dense", "?C", [Values("BCHW")], |g| {
            let (features, coords) = run!(g, sparse_api::from_dense, g.real(0))?;
            read!(features, coords)
        }),
    ]
}
