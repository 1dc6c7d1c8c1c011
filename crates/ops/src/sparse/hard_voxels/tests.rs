use ndarray::{Array1, Array2, array};
use polykern_gpu::Stream;
use rand::Rng;
use rayon::prelude::*;

use super::*;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream};

/// The definition: each point in turn joins its cell's voxel, or opens one while there is room.
fn reference<T: Real>(points: &Array2<T>, options: &HardVoxelOptions) -> HardVoxels {
    let (axes, room) = (options.voxel_size.len(), options.max_points);
    let place = |value: T, axis: usize| (value - T::of(options.bounds[axis])) / T::of(options.voxel_size[axis]);
    let mut voxels: Vec<(Vec<i32>, Vec<i32>)> = Vec::new();
    let indices = Array1::from_iter(points.outer_iter().zip(0..).map(|(point, row)| {
        let along = |axis: usize| {
            let (cell, end) = (place(point[axis], axis).floor(), place(T::of(options.bounds[axes + axis]), axis));
            (cell >= T::of(0.0) && cell < end.round()).then(|| cell.as_f64() as i32)
        };
        let Some(cell) = (0..axes).rev().map(along).collect::<Option<Vec<_>>>() else { return -1 };
        let voxel = voxels.iter().position(|voxel| voxel.0 == cell).unwrap_or(voxels.len());
        if voxel == options.max_voxels {
            return -1;
        } else if voxel == voxels.len() {
            voxels.push((cell, Vec::new()));
        }
        voxels[voxel].1.push(row);
        voxel as i64
    }));
    let member = |(voxel, slot): (usize, usize)| voxels[voxel].1.get(slot).copied().unwrap_or(-1);
    HardVoxels {
        members: Array2::from_shape_fn((voxels.len(), room), member).into_dyn(),
        coords: Array2::from_shape_fn((voxels.len(), axes), |(voxel, axis)| voxels[voxel].0[axis]).into_dyn(),
        counts: Array1::from_iter(voxels.iter().map(|voxel| voxel.1.len().min(room) as i32)).into_dyn(),
        indices: indices.into_dyn(),
    }
}

fn check<T: Real>(stream: Option<&Stream>, seed: u64, rows: usize) {
    let (rng, axes) = (&mut rng(seed), 1 + seed as usize / 2 % MAX_AXES);
    let voxel_size = Vec::from_iter((0..axes).map(|_| rng.random_range(0.1..1.5)));
    let bounds = [vec![-1.0; axes], vec![1.7; axes]].concat();
    let (max_voxels, max_points) = ([0, 5, 300, 1000][seed as usize / 3 % 4], rng.random_range(0..6));
    let options = HardVoxelOptions { voxel_size: &voxel_size, bounds: &bounds, max_voxels, max_points };
    let points = Array2::from_shape_simple_fn((rows, axes + seed as usize % 3), || {
        let odd = [f64::NAN, f64::INFINITY, -1.0, 1.7].get(rng.random_range(0..100)).copied();
        T::of(odd.unwrap_or_else(|| rng.random_range(-1.3..2.0)))
    });
    let found = || -> Result<_> {
        let Some(stream) = stream else { return hard_voxelize(&points, &options) };
        let found = cuda::hard_voxelize(stream, &stream.upload(&points)?, &options)?;
        let (members, coords) = (found.members.to_host()?, found.coords.to_host()?);
        Ok(HardVoxels { members, coords, counts: found.counts.to_host()?, indices: found.indices.to_host()? })
    };
    assert!(found().unwrap() == reference(&points, &options), "seed {seed}, {rows} rows, {options:?}");
}

fn check_cases(on_gpu: bool) {
    let random = (0..cases(48)).map(|seed| (seed, any_size(&mut rng(seed), 11.0)));
    let cases = Vec::from_iter(random.chain([(6, 0), (7, 1), (20, 4097), (21, 20_000)]));
    cases.into_par_iter().for_each(|(seed, rows)| {
        [check::<f32>, check::<f64>][seed as usize % 2](on_gpu.then(stream).as_ref(), seed, rows);
    });
}

#[test]
fn cpu_follows_the_definition() {
    check_cases(false);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_follows_the_definition() {
    check_cases(true);
}

#[test]
fn bad_grids_are_named() {
    let call = |voxel_size, bounds| {
        hard_voxelize(&array![[0.0_f32, 0.0]], &HardVoxelOptions { voxel_size, bounds, max_voxels: 1, max_points: 1 })
    };
    assert_error(call(&[], &[]), &["voxel_size is []"]);
    assert_error(call(&[1.0], &[0.0]), &["bounds is [0.0]"]);
    assert_error(call(&[1.0; 3], &[0.0; 6]), &["points has 2 columns"]);
    assert_error(call(&[1.0], &[2.0, 0.0]), &["-2 cells along axis 0"]);
    assert_error(call(&[f64::NAN], &[0.0, 1.0]), &["NaN cells"]);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![cuda::program::<f32>(), cuda::program::<f64>()]);
}
