use ndarray::{Array2, Array3, array};

use crate::matcher::{self, Boxes};
use crate::neighbors::{ChamferOptions, KnnOptions};
use crate::sparse::{self, RulebookOptions, VoxelOptions};
use crate::{Result, emd, fps, raster};

fn line() -> Array2<f64> {
    array![[0.0], [1.0], [7.0], [3.0]]
}

fn boxes_and_anchors() -> [Array2<f64>; 2] {
    [array![[0.0, 0.0, 2.0, 2.0]], array![[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 1.0], [5.0, 5.0, 6.0, 6.0]]]
}

#[test]
fn results_summarise_themselves() -> Result<()> {
    let (x, [boxes, anchors]) = (line(), boxes_and_anchors());
    let y = &x + 1.0 / 3.0;
    let (batch, none) = (array![[[0.0]], [[3.0]]], Array3::<f64>::zeros((0, 1, 1)));
    let voxels = sparse::voxelize(&x, &VoxelOptions::new(&[2.0]))?;
    let kernel = RulebookOptions::new(&[3]).submanifold(true);
    let outside = array![[10.0, 10.0], [11.0, 10.0], [10.0, 11.0]];
    let summaries = [
        crate::fps(&x, 3, &fps::Options::default())?.to_string(),
        crate::fps(&x, 3, &fps::Options::default().radii(true))?.to_string(),
        crate::knn(&x, &array![[2.5]], 5, &KnnOptions::default())?.to_string(),
        crate::chamfer(&x, &y, &ChamferOptions::default())?.to_string(),
        crate::chamfer(&none, &none, &ChamferOptions::default())?.to_string(),
        crate::emd(&batch, &Array3::ones((2, 1, 1)), &emd::Options::default().tolerance(0.0))?.to_string(),
        crate::match_boxes(&Boxes::new(boxes.view()), &anchors, &matcher::Options::new(0.3, 0.7))?.to_string(),
        crate::polygon_dice(&outside, &array![[true]], &raster::Options::default())?.to_string(),
        voxels.to_string(),
        sparse::rulebook(&voxels.coords, &voxels.spatial_shape, &kernel)?.to_string(),
    ];
    let expected = [
        "Samples(indices [3])",
        "Samples(indices [3], radii from 3 to 7)",
        "Neighbors(indices [1, 5] with 1 missing, distances from 0.5 to 4.5)",
        "Chamfer(cost 0.2222)",
        "Chamfer(cost none)",
        "Matching(cost 1.5 on average over 2, lower bound 1.5 on average over 2, converged)",
        "Matches(1 positive, 1 ignored, 1 background)",
        "Dice(loss 0.5)",
        "Voxels(3 in [32], from 4 points)",
        "Rulebook(kernel [3], 3 sites in [32] -> 3 sites in [32], 5 links)",
    ];
    assert_eq!(summaries, expected);
    Ok(())
}
