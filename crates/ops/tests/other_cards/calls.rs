//! The operations on small and large shapes, which lead to different plans. The inputs' values do not matter.

use polykern::boxes::{Format, IouOptions, NmsOptions};
use polykern::cuda::{self, DeviceArray, Stream};
use polykern::half::f16;
use polykern::matcher::{self, AtssOptions, Boxes};
use polykern::raster::{self, Layout, Mode};
use polykern::rows::Reduction;
use polykern::sparse::{self, RulebookOptions};
use polykern::{Feature, Result};

pub fn all(stream: &Stream) -> Result<()> {
    [neighbors, matchings, polygons, boxes, rows, voxels].into_iter().try_for_each(|family| family(stream))
}

fn floats(stream: &Stream, shape: &[usize]) -> Result<DeviceArray<f32>> {
    Ok(stream.empty(shape)?)
}

fn indices(stream: &Stream, shape: &[usize]) -> Result<DeviceArray<i64>> {
    Ok(stream.empty(shape)?)
}

fn neighbors(stream: &Stream) -> Result<()> {
    for [items, size, axes] in [[32, 1024, 3], [8, 16_384, 3], [1, 2_000_000, 3], [8, 4096, 64], [1, 50_000, 512]] {
        let (points, queries) = (floats(stream, &[items, size, axes])?, floats(stream, &[items, 512, axes])?);
        cuda::fps(stream, &points, 512, &Default::default())?;
        cuda::knn(stream, &points, &points, 16, &Default::default())?;
        let near = cuda::knn(stream, &points, &queries, 100, &Default::default())?;
        cuda::knn_backward(stream, &points, &queries, &near.indices, &near.distances, &Default::default())?;
        cuda::ball_query(stream, &points, &queries, 0.1, 32, &Default::default())?;
        cuda::compare(stream, &points, &queries, &Default::default())?;
    }
    Ok(())
}

fn matchings(stream: &Stream) -> Result<()> {
    for [items, size, axes] in [[32, 2048, 3], [1, 8192, 3], [1, 200_000, 3], [1, 1024, 3072]] {
        let cloud = floats(stream, &[items, size, axes])?;
        cuda::emd(stream, &cloud, &cloud, &Default::default())?;
        cuda::transport(stream, &cloud, &floats(stream, &[items, size / 2, axes])?, None, None, &Default::default())?;
    }
    for shape in [[112, 300, 7], [56, 900, 150], [256, 256, 256], [1, 4096, 4096]] {
        cuda::assign(stream, &floats(stream, &shape)?, &Default::default())?;
    }
    Ok(())
}

fn polygons(stream: &Stream) -> Result<()> {
    for [items, corners, side] in [[51_200, 32, 28], [1024, 64, 64], [2, 5000, 512]] {
        let vertices = floats(stream, &[items, corners, 2])?;
        for mode in [Mode::Mask, Mode::Coverage] {
            let options = raster::Options::default().mode(mode);
            let images = cuda::rasterize(stream, &vertices, side, side, &options)?;
            cuda::rasterize_backward(stream, &vertices, &images, &options)?;
        }
        cuda::polygon_dice(stream, &vertices, &floats(stream, &[items, side, side])?, &Default::default())?;
        cuda::coco_masks(stream, &stream.empty::<f64>(&[items, corners, 2])?, side, side, Layout::Full)?;
    }
    Ok(())
}

fn boxes(stream: &Stream) -> Result<()> {
    for [objects, count] in [[7, 1000], [500, 268_569]] {
        let (truth, anchors) = (floats(stream, &[2, objects, 4])?, floats(stream, &[count, 4])?);
        let (truth, rule) = (Boxes::new(truth.view()), matcher::Options::new(0.3, 0.7));
        cuda::match_boxes(stream, &truth, &anchors, &rule)?;
        cuda::match_atss(stream, &truth, &anchors, &AtssOptions::new([count]))?;
        cuda::match_quality(stream, &floats(stream, &[objects, count])?, None, &rule)?;
        let (few, many) = (floats(stream, &[objects, 7])?, floats(stream, &[count, 7])?);
        cuda::box_iou(stream, &many, &few, &IouOptions::default().format(Format::Bev))?;
        cuda::nms(stream, &many, &floats(stream, &[count])?, None, 0.5, &NmsOptions::default().format(Format::Bev))?;
        cuda::points_in_boxes(stream, &floats(stream, &[count, 3])?, &few)?;
    }
    Ok(())
}

fn rows(stream: &Stream) -> Result<()> {
    for [count, size, channels] in [[1000, 100, 64], [2_000_000, 500_000, 3], [8_000_000, 1000, 4]] {
        let (rows, targets) = (floats(stream, &[count, channels])?, indices(stream, &[count])?);
        let sums = cuda::scatter_add(stream, &rows, &targets, size, &Default::default())?;
        cuda::gather(stream, &sums, &targets)?;
        cuda::scatter_reduce(stream, &rows, &cuda::invert_indices(stream, &targets, size)?, Reduction::Max)?;
        cuda::segment_reduce(stream, &rows, &[0, count as i64][..], Reduction::Mean)?;
        cuda::interpolate(stream, &sums, &indices(stream, &[count, 3])?, &floats(stream, &[count, 3])?)?;
    }
    Ok(())
}

/// `voxelize` is left out: it plans with counts that its kernels compute, and the stand-in runs none.
fn voxels(stream: &Stream) -> Result<()> {
    for sites in [3000, 500_000] {
        let (coords, shape) = (stream.empty::<i32>(&[sites, 4])?, [40, 1600, 1408]);
        sparse::cuda::rulebook(stream, &coords, &shape, &RulebookOptions::new(&[3]).stride(&[2]))?;
        let rules = sparse::cuda::rulebook(stream, &coords, &shape, &RulebookOptions::new(&[3]).submanifold(true))?;
        for channels in [16, 64, 256] {
            layer::<f32>(stream, &rules, sites, channels)?;
            layer::<f16>(stream, &rules, sites, channels)?;
        }
        sparse::cuda::max_pool(stream, &floats(stream, &[sites, 64])?, &rules)?;
    }
    Ok(())
}

fn layer<T: Feature>(stream: &Stream, rules: &sparse::cuda::Rulebook, sites: usize, channels: usize) -> Result<()> {
    let (features, weight) = (stream.empty::<T>(&[sites, channels])?, stream.empty(&[channels, 3, 3, 3, channels])?);
    let out = sparse::cuda::conv(stream, &features, &weight, rules, None, &Default::default())?;
    sparse::cuda::conv_input_gradient(stream, &out, &weight, rules, &Default::default())?;
    sparse::cuda::conv_weight_gradient(stream, &features, &out, rules, &Default::default()).map(drop)
}
