use half::{bf16, f16};
use ndarray::{Array2, array};
use polykern_gpu::Stream;
use rand::Rng;
use rayon::prelude::*;

use super::*;
use crate::Real;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream};

fn check<T: Feature>(stream: Option<&Stream>, seed: u64, shape: &[usize]) {
    let (mut rng, lengths) = (rng(seed), [&shape[..1], &shape[2..]].concat());
    let (mut dense, mut sites, mut values) = (ArrayD::from_elem(shape, T::zeroed()), Vec::new(), Vec::new());
    for site in ndarray::indices(lengths.clone()).into_iter().filter(|_| shape[1] > 0 && rng.random_bool(0.3)) {
        for channel in 0..shape[1] {
            // Only the last channel is sure not to be zero.
            values.push(T::narrow(T::Sum::of(((sites.len() + channel) % 3 + (channel + 1) / shape[1]) as f64)));
            dense[&[&[site[0], channel], &site.slice()[1..]].concat()[..]] = values[values.len() - 1];
        }
        sites.extend(site.slice().iter().map(|&at| at as i32));
    }
    let rows = sites.len() / lengths.len();
    let (features, coords) =
        (shaped(&[rows, shape[1]], values).unwrap(), shaped(&[rows, lengths.len()], sites).unwrap());
    let found = || -> Result<_> {
        let Some(stream) = stream else {
            let written = to_dense(&features, &coords, &shape[2..], shape[0])?;
            return Ok((written, to_dense_backward(&dense, &coords)?, from_dense(&dense)?));
        };
        let (dense, features, coords) = (stream.upload(&dense)?, stream.upload(&features)?, stream.upload(&coords)?);
        let written = cuda::to_dense(stream, features.view(), coords.view(), &shape[2..], shape[0], false)?;
        let (read, found) = (
            cuda::to_dense_backward(stream, dense.view(), coords.view(), false)?,
            cuda::from_dense(stream, dense.view())?,
        );
        Ok((written.to_host()?, read.to_host()?, (found.0.to_host()?, found.1.to_host()?)))
    };
    assert!(found().unwrap() == (dense, features.clone(), (features, coords)), "{shape:?}, seed {seed}");
}

fn check_cases(stream: Option<&Stream>) {
    check::<f32>(stream, 0, &[0, 2, 5]);
    check::<f32>(stream, 0, &[2, 0, 5]);
    check::<f32>(stream, 0, &[2, 2, 3, 0]);
    check::<f64>(stream, 0, &[3, 1, 300]);
    check::<f16>(stream, 0, &[2, 33, 9, 15]);
    check::<bf16>(stream, 0, &[2, 3, 7, 20, 21]);
    // Both sides of a block of sites, of a block of channels, and of a sum by one block.
    for shape in [[1, 31, 255], [1, 32, 256], [1, 65, 257], [2, 1, 2048], [1, 2, 4097]] {
        check::<f32>(stream, 0, &shape);
    }
}

fn check_random_cases(quick: u64, on_gpu: bool) {
    (0..cases(quick)).into_par_iter().for_each(|seed| {
        let (rng, dims) = (&mut rng(seed), 1 + seed as usize % 3);
        let mut shape = vec![any_size(rng, 2.0), any_size(rng, 6.5)];
        shape.extend((0..dims).map(|_| any_size(rng, 12.0 / dims as f64)));
        [check::<f16>, check::<bf16>, check::<f32>, check::<f64>][seed as usize % 4](
            on_gpu.then(stream).as_ref(),
            seed,
            &shape,
        );
    });
}

#[test]
fn cpu_converts_both_ways() {
    check_cases(None);
    check_random_cases(20, false);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_converts_both_ways() {
    check_cases(Some(&stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_converts_random_cases() {
    check_random_cases(20, true);
}

#[test]
fn bad_sites_are_named() {
    let write = |site: [i64; 2], shape: &[usize]| {
        to_dense(&Array2::<f32>::ones((2, 1)), &ndarray::arr2(&[[1, 2], site]), shape, 2)
    };
    assert_error(write([1, 2], &[3]), &["row 1 repeats row 0"]);
    for site in [[0, 3], [0, -1], [2, 0], [0, i64::MAX]] {
        assert_error(write(site, &[3]), &["coords row 1 is", "[2, 3]"]);
    }
    assert_error(write([0, 0], &[3, 3]), &["coords has shape [2, 2]", "[N, 3]"]);
    assert_error(write([0, 0], &[1 << 30; 3]), &["too large"]);
    assert_error(from_dense(&array![[1.0_f32]]), &["dense has shape [1, 1]"]);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| {
        vec![cuda::program::<f16>(), cuda::program::<bf16>(), cuda::program::<f32>(), cuda::program::<f64>()]
    });
}
