use half::{bf16, f16};
use ndarray::{Array, Array1, ArrayD, Dimension, ShapeBuilder, array};
use polykern_gpu::{Program, Stream, View};
use rand::Rng;
use rayon::prelude::*;

use super::cuda::ConvOptions;
use super::plan::{Convolve, Means, WeightGradient};
use super::reference::{Operands, layer};
use super::*;
use crate::Real;
use crate::sparse::rulebook::reference::Case;
use crate::sparse::rulebook::tests::{submanifold, surface};
use crate::sparse::{self, RulebookOptions, rulebook};
use crate::testing::{assert_compiles, assert_error, cases, devices, rng, stream};

/// (in, out) channels on both sides of the kernels' vector and block widths.
const WIDTHS: [(usize, usize); 10] =
    [(3, 18), (16, 16), (4, 32), (32, 31), (64, 64), (65, 40), (128, 128), (136, 129), (0, 5), (1, 0)];

struct Layer {
    coords: Array2<i32>,
    shape: Vec<usize>,
    options: RulebookOptions,
    inverse: bool,
    rules: Rulebook,
    operands: Operands,
}

fn narrowed<T: Feature, D: Dimension>(values: &Array<f64, D>) -> Array<T, D> {
    values.mapv(|value| T::narrow(T::Sum::of(value)))
}

impl Layer {
    /// The operands are small integers, so every sum is exact, and any lost or stray term shows.
    fn new(
        coords: Array2<i32>,
        shape: &[usize],
        options: RulebookOptions,
        inverse: bool,
        widths: (usize, usize),
    ) -> Self {
        let (rules, rng) = (rulebook(&coords, shape, &options).unwrap(), &mut rng(coords.len() as u64));
        let rules = if inverse { rules.inverse().unwrap() } else { rules };
        let ((channels, columns), (outputs, offsets)) = (widths, rules.neighbors().dim());
        let mut draw = || f64::from(rng.random_range(-3..=3));
        let operands = Operands {
            features: Array::from_shape_simple_fn((rules.readers().nrows(), channels), &mut draw),
            weight: Array::from_shape_simple_fn((columns, offsets, channels), &mut draw),
            bias: Array::from_shape_simple_fn(columns, &mut draw),
            gradient: Array::from_shape_simple_fn((outputs, columns), &mut draw),
        };
        Self { coords, shape: shape.to_vec(), options, inverse, rules, operands }
    }

    fn random(seed: u64, most_sites: usize) -> Self {
        let case = Case::random(seed, most_sites);
        let (options, inverse) = (case.options(), !case.submanifold && seed % 4 == 1);
        Self::new(case.coords, &case.shape, options, inverse, WIDTHS[seed as usize % WIDTHS.len()])
    }

    fn on_surface(rows: usize, widths: (usize, usize)) -> Self {
        let side = (2 * rows).isqrt() + 1;
        Self::new(surface(rows, side), &[8, side, side], submanifold(3), false, widths)
    }

    fn arrays<T: Feature>(&self) -> (Array2<T>, ArrayD<T>, Array1<T>, Array2<T>) {
        let Operands { features, weight, bias, gradient } = &self.operands;
        let shape = [&[bias.len()], self.rules.kernel_size(), &[features.ncols()]].concat();
        (narrowed(features), narrowed(weight).into_shape_with_order(shape).unwrap(), narrowed(bias), narrowed(gradient))
    }

    fn on_cpu<T: Feature>(&self) -> [ArrayD<T>; 3] {
        let (features, weight, bias, gradient) = self.arrays();
        [
            conv(&features, &weight, &self.rules, Some(&bias)).unwrap().into_dyn(),
            conv_input_gradient(&gradient, &weight, &self.rules).unwrap().into_dyn(),
            conv_weight_gradient(&features, &gradient, &self.rules).unwrap(),
        ]
    }

    fn gpu_rules(&self, stream: &Stream) -> sparse::cuda::Rulebook {
        let coords = stream.upload(&self.coords).unwrap();
        let rules = sparse::cuda::rulebook(stream, coords.view(), &self.shape, &self.options).unwrap();
        if self.inverse { rules.inverse().unwrap() } else { rules }
    }

    fn on_gpu<T: Feature>(
        &self,
        stream: &Stream,
        rules: &sparse::cuda::Rulebook,
        options: &ConvOptions,
    ) -> [ArrayD<T>; 3] {
        let (features, weight, bias, gradient) = self.arrays::<T>();
        let arrays = [features.into_dyn(), weight, bias.into_dyn(), gradient.into_dyn()];
        let arrays = arrays.map(|array| stream.upload(&array).unwrap());
        let [features, weight, bias, gradient] = arrays.each_ref().map(|array| array.view());
        [
            cuda::conv(stream, features, weight, rules, Some(bias), options),
            cuda::conv_input_gradient(stream, gradient, weight, rules, options),
            cuda::conv_weight_gradient(stream, features, gradient, rules, options),
        ]
        .map(|result| result.unwrap().to_host().unwrap())
    }

    fn expected(&self) -> [Vec<f64>; 3] {
        layer(&self.operands, self.rules.neighbors())
    }

    #[track_caller]
    fn assert_exact<T: Feature>(&self, found: [ArrayD<T>; 3], expected: &[Vec<f64>; 3]) {
        for ((found, expected), name) in found.iter().zip(expected).zip(["result", "input gradient", "weight gradient"])
        {
            let wrong = found.iter().zip(expected).position(|(&found, &exact)| found != T::narrow(T::Sum::of(exact)));
            let (kind, weight, options) = (T::KIND, self.operands.weight.dim(), &self.options);
            assert_eq!(
                (found.len(), wrong),
                (expected.len(), None),
                "{name}, {kind:?}, weight {weight:?}, {options:?}"
            );
        }
    }

    fn assert_exact_on_gpu(&self, expected: [Vec<f64>; 3]) {
        let stream = &stream();
        let rules = self.gpu_rules(stream);
        for device in devices(stream) {
            let mut options = ConvOptions::default();
            options.plan_for = Some(device);
            self.assert_exact(self.on_gpu::<f16>(stream, &rules, &options), &expected);
            self.assert_exact(self.on_gpu::<bf16>(stream, &rules, &options), &expected);
            self.assert_exact(self.on_gpu::<f32>(stream, &rules, &options.allow_tf32(true)), &expected);
        }
        self.assert_exact(self.on_gpu::<f64>(stream, &rules, &ConvOptions::default()), &expected);
    }
}

#[test]
fn layers_follow_the_definition() {
    let random = (0..cases(60)).map(|seed| Layer::random(seed, 30));
    for layer in random.chain([Layer::on_surface(5000, (5, 7)), Layer::on_surface(600, (3, 300))]) {
        let expected = layer.expected();
        layer.assert_exact(layer.on_cpu::<f16>(), &expected);
        layer.assert_exact(layer.on_cpu::<bf16>(), &expected);
        layer.assert_exact(layer.on_cpu::<f32>(), &expected);
        layer.assert_exact(layer.on_cpu::<f64>(), &expected);
    }
}

/// A layer whose sums depend on their order.
fn inexact(rows: usize, widths: (usize, usize)) -> Layer {
    let mut layer = Layer::on_surface(rows, widths);
    layer.operands.features *= 0.37;
    layer.operands.gradient *= 0.73;
    layer
}

#[test]
fn bits_do_not_depend_on_threads_or_layout() {
    let layer = inexact(9000, (9, 12));
    let with = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| layer.on_cpu::<f32>())
    };
    assert_eq!(with(1), with(3));
    let (features, weight, bias, _) = layer.arrays::<f32>();
    let by_column = Array2::from_shape_fn(features.dim().f(), |at| features[at]);
    assert_eq!(conv(&by_column, &weight, &layer.rules, Some(&bias)).unwrap().into_dyn(), with(1)[0]);
}

#[test]
fn bad_shapes_are_named() {
    let rules = rulebook(&array![[0, 1, 1], [0, 1, 2]], &[4, 4], &submanifold(3)).unwrap();
    let zeros = |shape: &[usize]| ArrayD::<f32>::zeros(shape);
    let (features, weight) = (zeros(&[2, 4]), zeros(&[5, 3, 3, 4]));
    for other in [&[5, 5, 5, 4][..], &[5, 1, 9, 4], &[5, 9, 4], &[]] {
        assert_error(conv(&features, &zeros(other), &rules, None), &["weight has shape", "kernel_size [3, 3]"]);
    }
    assert_error(conv(&zeros(&[3, 4]), &weight, &rules, None), &["features has shape [3, 4]", "2 inputs"]);
    assert_error(conv(&zeros(&[2, 6]), &weight, &rules, None), &["features has 6 channels"]);
    assert_error(conv(&features, &weight, &rules, Some(&array![1.0])), &["bias has shape [1]", "[5]"]);
    assert_error(conv_input_gradient(&features, &weight, &rules), &["gradient has 4 channels"]);
    assert_error(conv_weight_gradient(&features, &zeros(&[2]), &rules), &["gradient has shape [2]"]);
}

fn pass(channels: usize, columns: usize) -> Pass {
    Pass { sources: 1, targets: 1, offsets: 27, channels, columns, transposed: false, mirrored: false }
}

#[test]
fn every_plan_fits_in_shared_memory() {
    fn check<T: Feature>(means: Means) {
        for pass in ndarray::indices((10, 10)).into_iter().map(|(a, b)| pass(1 << a, 1 << b)) {
            let shared =
                [Convolve::new::<T>(pass, means).shared(343), WeightGradient::new::<T>(pass, means).shared::<T>()];
            assert!(shared.iter().all(|&bytes| bytes <= means.shared_memory), "{shared:?} for {pass:?}, {means:?}");
        }
    }
    for (architecture, kibibytes) in [(75, 64), (86, 99), (90, 227)] {
        let means = Means { architecture, multiprocessors: 40, shared_memory: kibibytes << 10, tf32: true };
        [check::<f16>, check::<bf16>, check::<f32>, check::<f64>].iter().for_each(|check| check(means));
    }
}

#[test]
fn kernels_compile() {
    fn programs<T: Feature>(means: Means, channels: usize, columns: usize) -> [Program; 3] {
        let pass = pass(channels, columns);
        let (convolve, gradient) = (Convolve::new::<T>(pass, means), WeightGradient::new::<T>(pass, means));
        [convolve.program::<T>(), gradient.program::<T>(), plan::repack::<T>()]
    }
    assert_compiles(|architecture| {
        let means = Means { architecture, multiprocessors: 132, shared_memory: 99 << 10, tf32: true };
        [
            programs::<f16>(means, 128, 128),
            programs::<bf16>(means, 64, 64),
            programs::<f32>(means, 16, 32),
            programs::<f64>(means, 4, 16),
        ]
        .concat()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_layers_follow_the_definition() {
    let layers = (0..cases(20)).into_par_iter().map(|seed| Layer::random(seed, 70));
    layers.for_each(|layer| layer.assert_exact_on_gpu(layer.expected()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_layers_equal_the_cpus() {
    let sizes = [(127, (64, 64)), (128, (128, 128)), (257, (136, 129)), (4000, (128, 128)), (40_000, (3, 18))];
    sizes.into_par_iter().for_each(|(rows, widths)| {
        let layer = Layer::on_surface(rows, widths);
        layer.assert_exact_on_gpu(layer.on_cpu::<f64>().map(|exact| exact.into_iter().collect()));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bits_repeat_and_f32_is_not_tf32() {
    let (stream, layer, plain) = (stream(), inexact(3000, (32, 31)), ConvOptions::default());
    let run = |options| layer.on_gpu::<f32>(&stream, &layer.gpu_rules(&stream), &options);
    let errors = |found: [ArrayD<f32>; 3]| {
        let error = |(found, exact): (&ArrayD<f32>, &Vec<f64>)| {
            let squares = found.iter().zip(exact).map(|(&found, exact)| (f64::from(found) - exact).powi(2));
            (squares.sum::<f64>() / exact.iter().map(|value| value * value).sum::<f64>()).sqrt()
        };
        found.iter().zip(&layer.expected()).map(error).fold(0.0, f64::max)
    };
    assert!(run(plain) == run(plain));
    assert!(errors(run(plain)) < 1e-6);
    assert!(errors(run(plain.allow_tf32(true))) < 1e-3);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_takes_unaligned_arrays() {
    let (stream, layer) = (stream(), Layer::on_surface(40, (16, 16)));
    let (features, weight, bias, _) = layer.arrays::<f16>();
    let values: Array1<f16> = [f16::ZERO].iter().chain(&features).chain(&weight).chain(&bias).copied().collect();
    let all = stream.upload(&values).unwrap();
    // SAFETY: the three arrays lie one after the other in `all`.
    let at = |start, shape| unsafe { View::<f16>::from_raw(&stream, all.ptr().offset(start).address(), shape) };
    let (weight_at, bias_at) = (1 + features.len(), 1 + features.len() + weight.len());
    let (features, weight, bias) = (at(1, features.shape()), at(weight_at, weight.shape()), at(bias_at, bias.shape()));
    let out = cuda::conv(&stream, features, weight, &layer.gpu_rules(&stream), Some(bias), &ConvOptions::default());
    assert_eq!(out.unwrap().to_host().unwrap(), layer.on_cpu::<f16>()[0]);
}
