use std::collections::BTreeMap;

use ndarray::{Array, ArrayD, Axis, array, s};
use polykern_gpu::Stream;
use rand::Rng;
use rayon::prelude::*;

use super::*;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream, uniform};
use crate::sparse::{self, RulebookOptions};
use crate::{Ints, invert_indices};

fn run<T: Real>(stream: Option<&Stream>, points: &ArrayD<T>, options: &VoxelOptions) -> Result<Voxels> {
    let Some(stream) = stream else { return voxelize(points, options) };
    cuda::voxelize(stream, stream.upload(points)?.view(), options)?.to_host()
}

/// Compares with a map from cells to rows. Sizes are powers of two, so cells are exact.
fn check<T: Real>(stream: Option<&Stream>, seed: u64, shape: &[usize], sizes: Sizes, size: f64, bounded: bool) {
    let (mut points, batch) =
        (uniform::<T>(&mut rng(seed), shape, -5.0, 9.0), Batch::new(NAMES, shape, sizes).unwrap());
    let (dims, mut members) = (batch.width, BTreeMap::<Vec<i32>, Vec<usize>>::new());
    let mut is_padding = vec![true; batch.rows()];
    for (item, row) in (0..batch.items).flat_map(|item| batch.range(item).map(move |row| (item, row))) {
        is_padding[row] = false;
        let point = &mut points.as_slice_mut().unwrap()[row * dims..][..dims];
        point.iter_mut().for_each(|value| *value = T::of((value.as_f64() * 1024.0).round() / 1024.0));
        if !bounded || point.iter().all(|value| (-2.0..6.0).contains(&value.as_f64())) {
            let cells = point.iter().rev().map(|value| (value.as_f64() / size).floor() as i32);
            members.entry([item as i32].into_iter().chain(cells).collect()).or_default().push(row);
        }
    }
    points.iter_mut().enumerate().filter(|(at, _)| is_padding[at / dims]).for_each(|(_, value)| *value = T::nan());
    let align = [32, 1, 6][seed as usize % 3];
    let options = VoxelOptions::new(&[size]).sizes(sizes).align(align);
    let options = if bounded { options.bounds(&[-2.0; 3][..dims], &[6.0; 3][..dims]) } else { options };
    let found = run(stream, &points, &options).unwrap();

    let mut indices = vec![-1; batch.rows()];
    assert_eq!(found.coords.shape(), [members.len(), 1 + dims]);
    for (voxel, (cell, rows)) in members.iter().enumerate() {
        let shifts = [0].into_iter().chain(found.origin.iter().rev().map(|origin| (origin / size) as i32));
        assert!(
            cell.iter().zip(shifts).map(|(cell, shift)| cell - shift).eq(found
                .coords
                .index_axis(Axis(0), voxel)
                .iter()
                .copied())
        );
        assert_eq!(found.counts[voxel], rows.len() as i64);
        rows.iter().for_each(|&row| indices[row] = voxel as i64);
    }
    for (column, &length) in found.coords.columns().into_iter().skip(1).zip(&found.spatial_shape) {
        let used =
            (column.iter().min().map_or(0, |&low| low), column.iter().max().map_or(1, |&high| high as usize + 1));
        let is_tight = (used.0 as usize) < align && used.1.next_multiple_of(align) == length;
        assert!(if bounded { length as f64 == 8.0 / size } else { is_tight });
    }
    assert!(bounded || found.origin.iter().all(|origin| origin / size % align as f64 == 0.0));
    assert_eq!(found.indices, shaped(&shape[..shape.len() - 1], indices).unwrap());
    assert_eq!(found.inverted.into_tables(), invert_indices(&found.indices, members.len()).unwrap().into_tables());
}

fn check_cases(stream: Option<&Stream>) {
    let (lengths, offsets) =
        (Sizes::Lengths(Ints::Host(&[70, 0, 100])), Sizes::Offsets(Ints::Host(&[0, 0, 9, 9, 300, 300])));
    for bounded in [false, true] {
        check::<f32>(stream, 0, &[0, 3], Sizes::Full, 1.0, bounded);
        check::<f32>(stream, 0, &[0, 4, 2], Sizes::Full, 1.0, bounded);
        check::<f64>(stream, 0, &[1, 1], Sizes::Full, 0.5, bounded);
        check::<f32>(stream, 0, &[3, 100, 2], lengths, 2.0, bounded);
        check::<f64>(stream, 0, &[300, 3], offsets, 2_f64.powi(-12), bounded);
        check::<f32>(stream, 0, &[2, 2500, 3], Sizes::Full, 1.0, bounded);
    }
    // Both sides of a block, of a tile of the sort, and of a sort by one block.
    for (rows, bounded) in [255, 256, 3072, 3073, 4096, 4097].into_iter().zip([false, true].into_iter().cycle()) {
        check::<f32>(stream, 0, &[rows, 2], Sizes::Full, 0.25, bounded);
    }
}

fn check_random_cases(quick: u64, on_gpu: bool) {
    (0..cases(quick)).into_par_iter().for_each(|seed| {
        let rng = &mut rng(seed);
        let (items, dims) = (any_size(rng, 3.0), rng.random_range(1..=3));
        let max_rows = any_size(rng, if seed % 16 < 15 { 9.0 } else { 13.0 });
        let lengths: Vec<i64> = (0..items).map(|_| rng.random_range(0..=max_rows as i64)).collect();
        let offsets: Vec<i64> = (0..=items).map(|item| lengths[..item].iter().sum()).collect();
        let (shape, sizes) = match seed % 3 {
            0 => (vec![items, max_rows, dims], Sizes::Full),
            1 => (vec![items, max_rows, dims], Sizes::Lengths(Ints::Host(&lengths))),
            _ => (vec![offsets[items] as usize, dims], Sizes::Offsets(Ints::Host(&offsets))),
        };
        let (check, size) = ([check::<f32>, check::<f64>][seed as usize % 2], 2_f64.powi(rng.random_range(-10..=1)));
        check(on_gpu.then(stream).as_ref(), seed, &shape, sizes, size, rng.random());
    });
}

fn check_limits(stream: Option<&Stream>) {
    let voxelize =
        |point: [f32; 2], options: VoxelOptions| run(stream, &ndarray::arr2(&[[0.0, 0.0], point]).into_dyn(), &options);
    let (unit, bounded) =
        (|| VoxelOptions::new(&[1.0]), |size| VoxelOptions::new(&[size]).bounds(&[0.0, -40.0], &[70.4, 40.0]));
    let edge = voxelize([70.4_f32.next_down(), 40_f32.next_down()], bounded(0.05)).unwrap();
    assert_eq!((edge.spatial_shape, edge.coords), (vec![1600, 1408], array![[0, 800, 0], [0, 1599, 1407]].into_dyn()));
    assert_eq!(voxelize([1e30, 0.0], bounded(1.0)).unwrap().indices, array![0, -1].into_dyn());
    assert_error(voxelize([1e30, 0.0], unit()), &["too many to number"]);
    assert_error(voxelize([f32::NAN, 0.0], unit()), &["points holds NaN in item 0, row 1"]);
    assert_error(voxelize([0.0, f32::INFINITY], bounded(1.0)), &["points holds inf in item 0, row 1"]);
    for size in [0.0, -1.0, f64::NAN, 1e-300] {
        assert_error(voxelize([1.0, 1.0], VoxelOptions::new(&[size])), &["voxel_size is"]);
    }
    assert_error(voxelize([1.0, 1.0], VoxelOptions::new(&[1.0; 3])), &["one value, or 2"]);
    assert_error(voxelize([1.0, 1.0], unit().bounds(&[0.0, 1.0], &[1.0, 1.0])), &["bounds is", "low first"]);
    assert_error(run(stream, &ArrayD::<f32>::zeros(vec![2, 4]), &unit()), &["points has 4 columns"]);
}

#[test]
fn cpu_finds_the_voxels() {
    check_cases(None);
    check_random_cases(40, false);
    check_limits(None);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_finds_the_voxels() {
    check_cases(Some(&stream()));
    check_limits(Some(&stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_finds_the_voxels_of_random_clouds() {
    check_random_cases(20, true);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![cuda::program::<f32>(), cuda::program::<f64>()]);
}

#[test]
fn strided_layers_lose_no_voxel_and_do_not_depend_on_the_batch() -> Result<()> {
    let mut scenes = uniform::<f32>(&mut rng(3), &[2, 900, 3], -4.5, 6.4);
    scenes.slice_mut(s![1, .., ..]).mapv_inplace(|value| 3.0 * value - 7.3);
    // The points in each cell of the first scene, after each of five halvings.
    let counts = |points: &ArrayD<f32>| -> Result<Vec<Vec<f64>>> {
        let voxels = voxelize(points, &VoxelOptions::new(&[1.0]))?;
        let (mut coords, mut shape) = (voxels.coords, voxels.spatial_shape);
        let mut counts = Array::from_shape_fn((voxels.counts.len(), 1), |(row, _)| voxels.counts[row] as f64);
        let halve = |_| {
            let rules = sparse::rulebook(&coords, &shape, &RulebookOptions::new(&[2]).stride(&[2]))?;
            counts = sparse::conv(&counts, &Array::ones((1, 2, 2, 2, 1)), &rules, None)?;
            (coords, shape) = (rules.out_coords().into_dyn().to_owned(), rules.out_shape().to_vec());
            Ok((0..counts.len()).filter(|&row| coords[[row, 0]] == 0).map(|row| counts[[row, 0]]).collect())
        };
        (0..5).map(halve).collect()
    };
    let alone = counts(&scenes.index_axis(Axis(0), 0).to_owned())?;
    assert!(alone.iter().all(|level| level.iter().sum::<f64>() == 900.0));
    assert_eq!(counts(&scenes)?, alone);
    assert_error(voxelize(&scenes, &VoxelOptions::new(&[1.0]).align(0)), &["align is 0"]);
    Ok(())
}
