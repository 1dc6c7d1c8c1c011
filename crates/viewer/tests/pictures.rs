//! Pictures without a window, checked pixel by pixel.

use ndarray::{Array2, Array3, Axis, array};
use polykern::Device;
use polykern::sparse::VoxelOptions;
use polykern_viewer::{Scene, Theme, plot};

const SIDE: usize = 400;

fn pixel(scene: &Scene, [x, y]: [usize; 2]) -> [u8; 3] {
    scene.picture([SIDE; 2]).unwrap().rgb().as_chunks().0[y * SIDE + x]
}

#[test]
fn a_mask_has_its_first_row_on_top_and_no_seam() {
    let scene = plot::mask(&array![[1.0, 0.0], [0.0, 0.0]]).unwrap();
    let full = pixel(&scene, [150, 120]);
    assert!(full[2] > 230 && full[0] < 130, "{full:?}");
    // The two triangles of the image meet on a diagonal.
    assert_eq!(pixel(&scene, [150, 150]), full);
    assert!(pixel(&scene, [150, 250]).iter().all(|&channel| channel > 240));
    assert!(pixel(&scene.theme(Theme::Dark), [150, 250]).iter().all(|&channel| channel < 40));
}

#[test]
fn the_nearer_of_two_samples_hides_the_other() {
    let points = array![[0.0, 0.0, 1.0], [0.0, 0.0, -1.0], [1.0, 1.0, 0.0], [-1.0, -1.0, 0.0]];
    let scene = plot::samples(&points, &[0, 1]).unwrap();
    let [first, last] = [90.0, -90.0].map(|elevation| pixel(&scene.clone().view(0.0, elevation), [SIDE / 2; 2]));
    assert!(first[2] > first[1] && last[1] > last[2], "{first:?} is not violet, or {last:?} not yellow");
}

#[test]
fn millimetres_at_survey_coordinates_look_as_they_do_at_the_origin() {
    let near = Array2::from_shape_fn((40, 3), |(at, axis)| ((at * [1, 7, 3][axis]) % 11) as f64 / 1024.0);
    let [near, far] = [0.0, 5_400_000.0]
        .map(|origin| plot::samples(&(&near + origin), &[0, 5]).unwrap().picture([SIDE; 2]).unwrap().rgb());
    assert!(near.iter().zip(&far).filter(|(near, far)| near != far).count() < 300);
    assert!(near.iter().filter(|&&channel| channel < 200).count() > 3000);
}

#[test]
fn empty_single_and_extreme_inputs_draw() {
    let none: [i64; 0] = [];
    let (empty, single, huge) =
        (Array2::<f64>::zeros((0, 3)), array![[1.0, 2.0, 3.0]], array![[1e300, 0.0, 0.0], [-1e300, 1e-300, 0.0]]);
    let boxes = array![[0.0, 0.0, 1e30, 1e30], [5.0, 5.0, 5.0, 5.0]];
    let scenes = [
        plot::samples(&empty, &none),
        plot::samples(&single, &[0]),
        plot::matching(&single, &single, &[0]),
        plot::matching(&single, &empty, &[-1]),
        plot::matching(&huge, &huge, &[1, 0]),
        plot::mask(&array![[f64::NAN, f64::INFINITY]])
            .and_then(|scene| scene.polygon("far", &array![[1e30, 0.0], [0.0, 1.0]])),
        plot::boxes(&boxes, &boxes, &[0, -2], None),
        plot::voxels(&array![[0, 0, 0]]),
    ];
    for scene in scenes.map(Result::unwrap) {
        let rgb = scene.picture([SIDE; 2]).unwrap().rgb();
        assert!(rgb.contains(&255) && rgb.iter().any(|&channel| channel < 128), "{scene:?}");
    }
}

#[test]
fn results_and_batches_of_one_draw_as_matrices_do() -> polykern_viewer::Result<()> {
    let same = |a: Scene, b: Scene| assert!(a.picture([SIDE; 2]).unwrap().rgb() == b.picture([SIDE; 2]).unwrap().rgb());
    let points = array![[0.0_f32, 0.0, 0.0], [1.0, 0.5, 0.0], [4.0, 2.0, 1.0]];
    let picked = Device::Cpu.fps(&points, 2, &Default::default())?.indices;
    let x = Device::Cpu.gather(&points, &picked)?;
    same(plot::matching(&x, &points, &picked)?, plot::matching(&points.select(Axis(0), &[0, 2]), &points, &[0, 2])?);
    same(plot::samples(&points.view().insert_axis(Axis(0)), &picked)?, plot::samples(&points, &[0, 2])?);
    same(plot::mask(&array![[[true, false], [true, true]]].into_dyn())?, plot::mask(&array![[1, 1], [0, 1]].t())?);
    let voxels = Device::Cpu.voxelize(&points, &VoxelOptions::new(&[2.0]))?;
    same(
        plot::voxel_values(&voxels.coords, &voxels.counts)?,
        plot::voxel_values(&array![[0, 0, 0], [0, 1, 2]], &[2.0, 1.0])?,
    );
    Ok(())
}

#[test]
fn a_batch_is_a_grid_of_its_clouds() -> polykern_viewer::Result<()> {
    let batch = Array3::from_shape_fn((2, 30, 3), |(item, at, axis)| ((item + at * [1, 7, 3][axis]) % 11) as f32 / 2.0);
    let (heights, boxes) = (batch.index_axis(Axis(2), 2), array![[5.0, 5.0, 5.0, 4.0, 2.0, 2.0, 0.5]]);
    let clouds = batch.outer_iter().enumerate().map(|(at, cloud)| (format!("item {at}"), cloud));
    let scenes = [
        plot::points(&batch)?.color("z", heights)?.boxes("car", &boxes)?,
        plot::grid(clouds)?.boxes("car", &boxes)?.rgb(&batch)?.color("z", heights)?,
        plot::points(&batch)?.color("z", heights)?,
    ];
    let [first, second, third] = scenes.map(|scene| scene.picture([SIDE; 2]).unwrap().rgb());
    assert!(first == second && first != third);
    Ok(())
}

#[test]
fn bad_input_is_named() {
    let points = array![[0.0, 0.0, 0.0], [1.0, 1.0, 1.0]];
    let message = |result: polykern_viewer::Result<Scene>| result.unwrap_err().to_string();
    assert_eq!(message(plot::samples(&points, &[0, 2])), "indices[1] is 2; it must be from -1 to 1");
    assert_eq!(message(plot::mask(&array![1.0, 2.0])), "image has shape [2]; it needs two axes");
    assert!(message(plot::samples(&Array3::<f32>::zeros((2, 5, 3)), &[0])).contains("pick one item of the batch"));
    assert!(message(plot::samples(&Array2::<f32>::zeros((5, 0)), &[0])).contains("needs 2 or 3 columns"));
    assert!(message(plot::boxes(&points, &points, &[0, 0], None)).contains("needs 4 columns"));
    assert!(message(plot::voxel_values(&array![[0, 0, 0]], &[1.0, 2.0])).contains("one for each voxel"));
    assert!(plot::samples(&points, &[0]).unwrap().picture([1 << 20; 2]).unwrap_err().to_string().contains("4096"));
}
