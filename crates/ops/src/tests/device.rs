//! Each method of `Device` on a small case with a known answer, and the errors that a GPU defers.

use ndarray::{Array, Array2, arr0, array};

use crate::base::testing::{assert_error, stream};
use crate::matcher::{self, AtssOptions, Boxes};
use crate::raster::{self, Layout, Mode};
use crate::rows::{self, Reduction};
use crate::sparse::{RulebookOptions, VoxelOptions};
use crate::{Device, Error, Result, cuda, emd};

fn clouds(device: &Device) -> Result<()> {
    let x = array![[0.0_f32], [1.0], [7.0], [3.0]];
    let picked = device.fps(&x, 2, &Default::default())?.indices;
    let ends = device.gather(&x, &picked)?;
    assert_eq!(ends, array![[0.0], [7.0]].into_dyn());

    let near = device.knn(&x, &ends, 2, &Default::default())?;
    assert_eq!(near.distances, array![[0.0, 1.0], [0.0, 4.0]].into_dyn());
    let (_, for_ends) = device.knn_backward(&x, &ends, &near.indices, &Array2::ones((2, 2)), &Default::default())?;
    assert_eq!(for_ends, array![[-1.0], [1.0]].into_dyn());
    assert_eq!(device.ball_query(&x, &ends, 2.0, 2, &Default::default())?, array![[0, 1], [2, -1]].into_dyn());
    assert_eq!(device.radius_search(&x, &ends, 2.0, &Default::default())?.indices, array![0, 1, 2].into_dyn());

    let chamfer = device.chamfer(&x, &ends, &Default::default())?;
    assert_eq!(chamfer.mean_cost(), 2.5);
    let nearest = [&*chamfer.x_nearest, &*chamfer.y_nearest];
    let (for_x, _) = device.chamfer_backward(&x, &ends, nearest, &arr0(1.0), &Default::default())?;
    assert_eq!(for_x, array![[0.0], [0.5], [0.0], [1.5]].into_dyn());

    let (y, exact) = (&x + 0.25, emd::Options::default().tolerance(0.0));
    let matching = device.emd(&x, &y, &exact)?;
    assert_eq!((matching.mean_cost(), &matching.assignment), (0.25, &array![0, 1, 2, 3].into_dyn()));
    let gradients = device.emd_backward(&x, &y, &matching.assignment, Some(&arr0(4.0).into_dyn()), None, &exact)?;
    assert_eq!(gradients.y, Array2::ones((4, 1)).into_dyn());
    let (from, to) = (array![[0.0_f32]], array![[0.0], [8.0]]);
    let plan = device.transport(&from, &to, None, Some(&array![3.0, 1.0].into_dyn()), &exact)?;
    assert_eq!(plan.to_string(), "Plan(cost 2, lower bound 2, converged)");
    assert_eq!(device.transport_backward(&from, &to, &plan, &arr0(4.0), &exact)?.y, array![[0.0], [1.0]].into_dyn());
    let costs = device.emd_matrix(&array![[[0.0_f32]]], &array![[[2.0]], [[5.0]]], &exact)?;
    assert_eq!(costs, array![[2.0, 5.0]].into_dyn());
    Ok(())
}

fn shapes(device: &Device) -> Result<()> {
    let square = array![[1.0, 1.0], [3.0, 1.0], [3.0, 3.0], [1.0, 3.0]];
    let (coverage, soft) = (raster::Options::default().mode(Mode::Coverage), raster::Options::default());
    let image = device.rasterize(&square, 4, 4, &coverage)?;
    assert_eq!(image.sum(), 4.0_f64);
    let growth = device.rasterize_backward(&square, &Array2::ones((4, 4)), &coverage)?;
    assert!((growth - (&square - 2.0)).iter().all(|error| error.abs() < 1e-9));
    let mask = device.coco_masks(&square, 4, 4, Layout::Full)?;
    assert_eq!(mask, image.mapv(|value| value == 1.0));
    assert!(
        device.coco_masks_in_boxes(&square, &array![1.0, 1.0, 3.0, 3.0], 2, 2, Layout::Full)?.iter().all(|&set| set)
    );

    let (dice, drawn) = (device.polygon_dice(&square, &mask, &soft)?, device.rasterize(&square, 4, 4, &soft)?);
    assert!((dice.mean_loss() - (1.0 - (2.0 * (&drawn * &image).sum() + 1.0) / (drawn.sum() + 5.0))).abs() < 1e-9);
    let gradient = device.polygon_dice_backward(&square, &mask, &dice, &arr0(1.0), &soft)?;
    let expected = crate::polygon_dice_backward(&square, &mask, &dice, &arr0(1.0), &soft)?;
    assert!((gradient - expected).iter().all(|error| error.abs() < 1e-9));

    let (boxes, anchors) = (array![[0.0, 0.0, 2.0, 2.0]], array![[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 1.0]]);
    let (boxes, rule) = (Boxes::new(boxes.view()), matcher::Options::new(0.3, 0.7).return_quality(true));
    let found = device.match_boxes(&boxes, &anchors, &rule)?;
    assert_eq!((&found.matches, &found.quality), (&array![0, -2].into_dyn(), &Some(array![1.0, 0.5].into_dyn())));
    assert_eq!(device.match_quality(&array![[1.0, 0.5]], None, &rule)?, found);
    assert_eq!(device.match_atss(&boxes, &anchors, &AtssOptions::new([2]).topk(1))?.matches, array![0, -1].into_dyn());
    assert_eq!(device.assign(&array![[1.0, 2.0], [1.0, 3.0]], &Default::default())?, array![1, 0].into_dyn());
    Ok(())
}

fn rows_and_voxels(device: &Device) -> Result<()> {
    let (points, batched) = (array![[0.5_f32], [1.25], [1.75], [3.5]], rows::Options::default().batched(true));
    let sums =
        device.scatter_add(&array![[[1.0_f32], [2.0]], [[4.0], [8.0]]], &array![[1, 1], [0, -1]], 2, &batched)?;
    assert_eq!(sums, array![[[0.0], [3.0]], [[4.0], [0.0]]].into_dyn());
    assert_eq!(device.gather(&sums, &array![[1, -1], [0, 1]])?, array![[[3.0], [0.0]], [[4.0], [0.0]]].into_dyn());

    let voxels = device.voxelize(&points, &VoxelOptions::new(&[1.0]))?;
    let means = device.scatter_reduce(&points, &voxels.inverted, Reduction::Mean)?;
    assert_eq!(means.values, array![[0.5], [1.5], [3.5]].into_dyn());
    let highest = device.scatter_reduce(&points, &device.invert_indices(&voxels.indices, 3)?, Reduction::Max)?;
    let at_once = device.scatter_reduce_indices(&points, &voxels.indices, 3, Reduction::Max, true)?;
    assert_eq!((&at_once.values, &at_once.trace), (&highest.values, &highest.trace));
    let shares = device.scatter_reduce_backward(&means.values, &voxels.indices, &highest.trace, Reduction::Max)?;
    assert_eq!(shares, array![[0.5], [0.0], [1.5], [3.5]].into_dyn());

    let (features, halving) = (means.values, RulebookOptions::new(&[2]).stride(&[2]));
    let rules = device.rulebook(&voxels.coords, &voxels.spatial_shape, &halving)?;
    let (weight, ones) = (array![[[10.0_f32], [1.0]]], Array::ones((2, 1)));
    assert_eq!(device.conv(&features, &weight, &rules, Some(&array![100.0]))?, array![[106.5], [103.5]]);
    assert_eq!(device.conv_input_gradient(&ones, &weight, &rules)?, array![[10.0], [1.0], [1.0]]);
    assert_eq!(device.conv_weight_gradient(&features, &ones, &rules)?, array![[[0.5], [5.0]]].into_dyn());
    let pooled = device.max_pool(&features, &rules)?;
    assert_eq!(device.max_pool_backward(&ones, &pooled.trace, &rules)?, array![[0.0], [1.0], [1.0]].into_dyn());

    let dense = device.to_dense(&features, &voxels.coords, &[4], 1)?;
    assert_eq!(dense, array![[[0.5, 1.5, 0.0, 3.5]]].into_dyn());
    assert_eq!(device.to_dense_backward(&dense, &voxels.coords)?, features);
    assert_eq!(device.from_dense(&dense)?, (features, voxels.coords));
    Ok(())
}

/// Where a result has no place for a NaN, both devices give an error that names the item.
fn bad_values(device: &Device) {
    let clouds = array![[[0.0], [1.0]], [[2.0], [f32::NAN]]];
    assert_error(device.fps(&clouds, 2, &Default::default()), &["item 1"]);
    assert_error(device.ball_query(&clouds, &clouds, 1.0, 2, &Default::default()), &["item 1"]);
    assert_error(device.radius_search(&clouds, &clouds, 1.0, &Default::default()), &["item 1"]);
    let (flipped, anchors) =
        (array![[[0.0, 0.0, 1.0, 1.0]], [[5.001, 0.0, 5.0, 1.0]]], array![[0.0_f32, 0.0, 1.0, 1.0]]);
    let (boxes, rule) = (Boxes::new(flipped.view()), matcher::Options::new(0.3, 0.7));
    assert_error(device.match_boxes(&boxes, &anchors, &rule), &["item 1"]);
    assert_error(device.match_atss(&boxes, &anchors, &AtssOptions::new([1])), &["item 1"]);
    assert_error(device.match_quality(&clouds, None, &rule), &["item 1"]);
    // An item's index may not reach the next item's rows.
    assert!(matches!(device.gather(&clouds, &array![[2], [0]]), Err(Error::Index(_))));
    let batched = rows::Options::default().batched(true);
    assert!(matches!(device.scatter_add(&clouds, &array![[2, 0], [0, 0]], 2, &batched), Err(Error::Index(_))));
}

/// The error of a sum or a mean must not grow with the number of rows.
fn long_sums(device: &Device) -> Result<()> {
    for (value, count) in [(500_020.5_f32, 3), (500_020.5, 50), (500_020.5, 3000), (0.1, 1_000_000)] {
        let (rows, indices) = (Array2::from_elem((count, 1), value), Array::<i32, _>::zeros(count));
        let (inverted, exact) = (device.invert_indices(&indices, 1)?, f64::from(value) * count as f64);
        assert_eq!(device.scatter_reduce(&rows, &inverted, Reduction::Mean)?.values.sum(), value);
        let sums = [
            device.scatter_add(&rows, &indices, 1, &Default::default())?,
            device.scatter_reduce(&rows, &inverted, Reduction::Sum)?.values,
        ];
        assert!(sums.iter().all(|sum| (f64::from(sum.sum()) / exact - 1.0).abs() < 1e-6), "{sums:?} is not {exact}");
    }
    let (mut rows, indices) = (Array2::from_elem((200, 3), 0.1_f64), Array::<i32, _>::zeros(200));
    (rows[[150, 0]], rows[[150, 1]]) = (f64::INFINITY, f64::NAN);
    let means = device.scatter_reduce(&rows, &device.invert_indices(&indices, 1)?, Reduction::Mean)?.values;
    let sums = device.scatter_add(&rows, &indices, 1, &Default::default())?;
    assert_eq!(format!("{means} {}", sums.mapv(f64::round)), "[[inf, NaN, 0.1]] [[inf, NaN, 20]]");
    Ok(())
}

fn check(device: &Device) -> Result<()> {
    bad_values(device);
    clouds(device).and(shapes(device)).and(rows_and_voxels(device)).and(long_sums(device))
}

#[test]
fn the_cpu_gives_known_answers() -> Result<()> {
    check(&Device::Cpu)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_the_same_answers() -> Result<()> {
    check(&"cuda:0".parse()?)
}

#[test]
fn a_name_that_is_no_device_is_refused() {
    assert_eq!("CPU".parse::<Device>().unwrap().name(), "cpu");
    assert_error("cuda:x".parse::<Device>(), &["\"cuda:x\"", "cuda:N"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_bad_index_is_reported_once_and_on_its_own_stream() -> Result<()> {
    let (guilty, innocent) = (stream(), stream());
    let (rows, bad) = (guilty.upload(&array![[1.0_f32]])?, guilty.upload(&array![7])?);
    let (other_rows, good) = (innocent.upload(&array![[2.0_f32]])?, innocent.upload(&array![0])?);
    cuda::gather(&guilty, &rows, &bad)?;
    // The first error stays.
    let second = cuda::scatter_add(&guilty, &rows, &bad, 3, &Default::default()).map(drop);
    innocent.wait_for(&guilty)?;
    assert_eq!(cuda::gather(&innocent, &other_rows, &good)?.to_host()?.sum(), 2.0);
    assert_error(second.and_then(|()| Ok(guilty.synchronize()?)), &["earlier gather", "index 7", "for 1 rows"]);
    Ok(guilty.synchronize()?)
}
