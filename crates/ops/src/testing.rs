//! What the families' tests share.
//!
//! A test that needs a GPU is marked `#[ignore = "needs a GPU"]` and has `gpu` in its name. It is run
//! with `--ignored`, and then fails if there is none.

use std::fmt::Debug;

use ndarray::ArrayD;
use polykern_gpu::{Compiler, Program, Properties, Stream};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::{Real, Result};

pub fn rng(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

/// Values in `low..high`.
pub fn uniform<T: Real>(rng: &mut SmallRng, shape: &[usize], low: f64, high: f64) -> ArrayD<T> {
    ArrayD::from_shape_simple_fn(shape, || T::of(rng.random_range(low..high)))
}

/// How many cases a property test runs: `quick`, or `POLYKERN_CASES` for a long run.
pub fn cases(quick: u64) -> u64 {
    std::env::var("POLYKERN_CASES").map_or(quick, |count| count.parse().expect("POLYKERN_CASES is a number"))
}

pub fn stream() -> Stream {
    Stream::new(0).expect("this test needs a GPU")
}

/// The device as it is, and as the oldest supported GPU, so that a plan's portable kernels run too.
pub fn devices(stream: &Stream) -> [Properties; 2] {
    [stream.properties(), stream.properties().oldest()]
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.expect_err("this call should fail").to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

/// Compiles every variant that `programs` lists for an architecture. It needs NVRTC but no GPU.
pub fn assert_compiles(programs: impl Fn(u32) -> Vec<Program>) {
    let variants: Vec<_> =
        [75, 90, 120].into_iter().flat_map(|sm| programs(sm).into_iter().map(move |program| (program, sm))).collect();
    assert!(!variants.is_empty());
    variants.par_iter().for_each(|(program, sm)| {
        let cubin = Compiler::find(None, *sm).and_then(|compiler| compiler.cubin(program, *sm));
        assert!(cubin.unwrap_or_else(|error| panic!("{error}")).starts_with(b"\x7fELF"), "{program} gave no cubin");
    });
}
