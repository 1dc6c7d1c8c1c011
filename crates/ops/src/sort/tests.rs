use ndarray::Array1;
use rand::Rng;

use super::*;
use crate::testing::{assert_compiles, rng, stream};

/// Both sides of a warp, a block, a tile and a lone block's limit, and several tiles for each block.
fn sizes(stream: &Stream) -> [usize; 10] {
    [0, 1, 33, 1024, 1025, 3073, 4096, 4097, 9000, 4500 * stream.properties().multiprocessors]
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![sort_program::<u32>(), sort_program::<u64>(), Program::new(&SUM)]);
}

fn check_sort<K: Key + Into<u64>>(stream: &Stream, keys: Array1<K>, with_values: bool, bits: u32) {
    let values = Array1::from_iter((0..keys.len() as u32).map(|row| if with_values { !row } else { row }));
    let mut expected: Vec<(K, u32)> = keys.iter().copied().zip(values.iter().copied()).collect();
    expected.sort_by_key(|pair| u128::from(pair.0.into()) % (1 << bits));
    let (keys, values) = (stream.upload(&keys).unwrap(), stream.upload(&values).unwrap());
    let sorted = sort_pairs(stream, keys.view(), with_values.then(|| values.view()), bits).unwrap();
    let found: Vec<_> = sorted.keys.to_host().unwrap().into_iter().zip(sorted.values.to_host().unwrap()).collect();
    assert!(found == expected, "{} keys of {bits} bits", found.len());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sort_is_stable() {
    let (stream, mut rng) = (stream(), rng(1));
    for (case, count) in sizes(&stream).into_iter().enumerate() {
        let narrow = Array1::from_shape_simple_fn(count, || rng.random::<u32>());
        check_sort(&stream, narrow, case % 2 == 0, [32, 0, 5, 22, 9][case % 5]);
        let wide = Array1::from_shape_simple_fn(count, || rng.random::<u64>() & 0xf000_0103_0000_0f01);
        check_sort(&stream, wide, case % 2 == 1, [8, 64, 41][case % 3]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sums_run_up_to_the_total() {
    let (stream, mut rng) = (stream(), rng(2));
    for count in sizes(&stream) {
        let counts = Array1::from_shape_simple_fn(count, || rng.random::<u32>());
        let mut expected = vec![0_u32];
        counts.iter().for_each(|&count| expected.push(expected[expected.len() - 1].wrapping_add(count)));
        let sums = exclusive_sum(&stream, stream.upload(&counts).unwrap().view()).unwrap();
        assert!(sums.to_host().unwrap().iter().eq(&expected), "{count} counts");
    }
}
