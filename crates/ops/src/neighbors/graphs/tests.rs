use ndarray::{Array1, array};
use polykern_gpu::Program;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::*;
use crate::base::testing::{assert_compiles, assert_error, rng, stream, uniform};

#[test]
fn starts_falls_and_bad_rows_are_found() {
    let points = array![[0.0, 1.0], [2.0, f32::INFINITY], [f32::NAN, 5.0], [6.0, 7.0]].into_dyn();
    let of = |batch: Array1<i64>| survey(&points.view(), Some(batch.view().into_dyn()), 4);
    assert_eq!(of(array![-1, 1, 1, 3]).unwrap(), array![1, 1, 3, 3, 4, 0, 3].into_dyn());
    assert_eq!(of(array![0, 1, 0, 3]).unwrap()[5], 1);
    assert_error(of(array![0]), &["[4, 2] and batch [1]"]);
}

#[test]
fn edges_pair_each_neighbour_with_its_query() {
    let (lists, offsets) = (array![7, 8, 9].into_dyn(), array![0, 2, 2, 3].into_dyn());
    assert_eq!(edges(&lists.view(), Some(offsets.view())).unwrap(), array![[0, 0, 2], [7, 8, 9]].into_dyn());
    let table = array![[4, 5], [6, -1]].into_dyn();
    assert_eq!(edges(&table.view(), None).unwrap(), array![[0, 0, 1, 1], [4, 5, 6, -1]].into_dyn());
    assert_error(edges(&lists.view(), None), &["indices has shape [3]"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_lists_the_edges_of_the_cpu() {
    let (stream, rng) = (stream(), &mut rng(0));
    for (queries, width) in [(0, 3), (5, 0), (1, 1), (9, 33), (1000, 16)] {
        let table = ArrayD::from_shape_fn(&[queries, width][..], |_| rng.random_range(-1..1000));
        let mut offsets = Vec::from_iter((1..queries).map(|_| rng.random_range(0..=table.len() as i64)));
        offsets.extend([0, table.len() as i64]);
        offsets.sort_unstable();
        let lists = (table.flatten().into_owned().into_dyn(), Some(Array1::from(offsets).into_dyn()));
        for (indices, offsets) in [lists, (table, None)] {
            let expected = edges(&indices.view(), offsets.as_ref().map(|all| all.view())).unwrap();
            let (indices, offsets) =
                (stream.upload(&indices).unwrap(), offsets.map(|all| stream.upload(&all).unwrap()));
            let found = cuda::edges(&stream, &indices.view(), offsets.as_ref().map(|all| all.view())).unwrap();
            assert_eq!(found.to_host().unwrap(), expected);
        }
    }
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![cuda::program::<f32>(), cuda::program::<f64>(), Program::new(&cuda::EDGES)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu() {
    let (stream, rng) = (stream(), &mut rng(0));
    for rows in [0, 1, 2, 31, 32, 33, 1023, 1024, 1057, 300_000] {
        let (count, mut points) = (*[1, 40, 9000].choose(rng).unwrap(), uniform::<f32>(rng, &[rows, 3], 0.0, 1.0));
        let mut batch = Vec::from_iter((0..rows).map(|_| rng.random_range(-1..count as i64 + 2)));
        batch.sort_unstable();
        for is_bad in [false, true] {
            if is_bad && rows > 1 {
                (points[[rows / 2, 2]], points[[rows - 1, 0]], batch[rows - 1]) = (f32::NAN, f32::NAN, -2);
            }
            let batch = Array1::from(batch.clone()).into_dyn();
            let expected = survey(&points.view(), Some(batch.view()), count).unwrap();
            let (points, batch) = (stream.upload(&points).unwrap(), stream.upload(&batch).unwrap());
            let found = cuda::survey(&stream, &points.view(), Some(batch.view()), count).unwrap().to_host().unwrap();
            let skipped = if is_bad { count + 1 } else { 0 };
            assert!(found.iter().skip(skipped).eq(expected.iter().skip(skipped)), "{rows} rows");
        }
    }
}
