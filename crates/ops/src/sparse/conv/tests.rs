use std::collections::HashSet;

use half::{bf16, f16};
use ndarray::{Array, Array1, ArrayD, Dimension, ShapeBuilder, array, s};
use polykern_gpu::{Program, Properties, Stream, View};
use rand::Rng;
use rayon::prelude::*;

use super::cuda::ConvOptions;
use super::plan::{Convolve, Depthwise, DeviceLimits, WeightGradient};
use super::reference::{Operands, layer};
use super::*;
use crate::Real;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, devices, rng, stream};
use crate::sparse::rulebook::reference::Case;
use crate::sparse::rulebook::tests::{submanifold, surface};
use crate::sparse::{self, RulebookOptions, rulebook};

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
            groups: 1,
        };
        Self { coords, shape: shape.to_vec(), options, inverse, rules, operands }
    }

    /// The layer with only the first channels of its weight, for so many groups.
    fn grouped(mut self, groups: usize) -> Self {
        let kept = s![.., .., ..self.operands.features.ncols() / groups];
        self.operands.weight = self.operands.weight.slice(kept).as_standard_layout().into_owned();
        (self.operands.groups, self.rules) = (groups, self.rules.with_groups(groups));
        self
    }

    fn random(seed: u64, most_sites: usize, widths: (usize, usize)) -> Self {
        let case = Case::random(seed, most_sites);
        let (options, inverse) = (case.options(), !case.submanifold && seed % 4 == 1);
        Self::new(case.coords, &case.shape, options, inverse, widths)
    }

    fn on_surface(rows: usize, widths: (usize, usize)) -> Self {
        let side = (2 * rows).isqrt() + 1;
        Self::new(surface(rows, side), &[8, side, side], submanifold(3), false, widths)
    }

    fn arrays<T: Feature>(&self) -> (Array2<T>, ArrayD<T>, Array1<T>, Array2<T>) {
        let Operands { features, weight, bias, gradient, .. } = &self.operands;
        let shape = [&[bias.len()], self.rules.kernel_size(), &[weight.dim().2]].concat();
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
        let rules = rules.with_groups(self.operands.groups);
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
            crate::sparse::cuda::conv(stream, features, weight, rules, Some(bias), options),
            crate::sparse::cuda::conv_input_gradient(stream, gradient, weight, rules, options),
            crate::sparse::cuda::conv_weight_gradient(stream, features, gradient, rules, options),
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

    fn assert_exact_on_gpu(&self, expected: [Vec<f64>; 3], ways: &[Way]) {
        let stream = &stream();
        let rules = self.gpu_rules(stream);
        for way in ways {
            let mut options = ConvOptions::default().allow_tf32(way.limits.tf32);
            options.plan_for = Some(way.limits.device);
            (way.check)(self, stream, &rules, &options, &expected);
        }
    }
}

type Check = fn(&Layer, &Stream, &sparse::cuda::Rulebook, &ConvOptions, &[Vec<f64>; 3]);

/// A type of feature on a kind of GPU.
#[derive(Clone, Copy)]
struct Way {
    limits: DeviceLimits,
    programs: fn(DeviceLimits, (usize, usize)) -> [Program; 3],
    check: Check,
}

impl Way {
    fn new<T: Feature>(limits: DeviceLimits) -> Self {
        let programs = |limits: DeviceLimits, (channels, columns)| {
            let pass = Pass { targets: ROWS_EACH * limits.device.multiprocessors, ..pass(channels, columns) };
            let (convolve, gradient) = (Convolve::new::<T>(pass, limits), WeightGradient::new::<T>(pass, limits));
            [convolve.program::<T>(), gradient.program::<T>(), plan::repack::<T>()]
        };
        let check: Check = |layer, stream, rules, options, expected| {
            layer.assert_exact(layer.on_gpu::<T>(stream, rules, options), expected);
        };
        Self { limits, programs, check }
    }

    fn each_type(limits: DeviceLimits) -> [Self; 4] {
        [Self::new::<f16>, Self::new::<bf16>, Self::new::<f32>, Self::new::<f64>].map(|new| new(limits))
    }

    /// The plans for this GPU, the oldest one and two between, as far as this one can run them.
    fn on_gpu() -> Vec<Self> {
        let [own, oldest] = devices(&stream());
        let [a100, rtx] = [80, 86].map(|architecture| own.limited_to(Properties::of_card(architecture)));
        let rounding = [own, oldest, a100, rtx].map(|device| Self::each_type(DeviceLimits { device, tf32: true }));
        let exact = [own, a100, rtx].map(|device| Self::new::<f32>(DeviceLimits { device, tf32: false }));
        [&exact[..1], rounding.as_flattened(), &exact[1..]].concat()
    }
}

/// With so many rows for each multiprocessor, plans pick their largest blocks.
const ROWS_EACH: usize = 545;

/// The least and the most channels of each class that plans tell apart.
const CLASSES: [[usize; 9]; 2] = [[1, 5, 9, 17, 33, 65, 97, 129, 193], [4, 8, 16, 32, 64, 96, 128, 192, 256]];

fn pairs(widths: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    widths.iter().flat_map(move |&channels| widths.iter().map(move |&columns| (channels, columns)))
}

/// Each pair of these widths, with the ways that take it to a variant that no earlier one has reached.
fn covering(widths: &[usize], ways: &[Way]) -> Vec<((usize, usize), Vec<Way>)> {
    let mut seen = HashSet::new();
    let mut is_new =
        |way: &Way, pair| (way.programs)(way.limits, pair).map(|program| seen.insert(program)).contains(&true);
    pairs(widths).map(|pair| (pair, ways.iter().copied().filter(|way| is_new(way, pair)).collect())).collect()
}

fn limits(architecture: u32, tf32: bool) -> DeviceLimits {
    DeviceLimits { device: Properties::of_card(architecture), tf32 }
}

/// Every variant that these GPUs can pick for these widths.
fn variants(architectures: &[u32], widths: &[usize]) -> HashSet<Program> {
    let all = architectures.iter().flat_map(|&architecture| [false, true].map(|tf32| limits(architecture, tf32)));
    let ways = all.flat_map(Way::each_type);
    ways.flat_map(|way| pairs(widths).flat_map(move |pair| (way.programs)(way.limits, pair))).collect()
}

#[test]
fn layers_follow_the_definition() {
    let random = (0..cases(60)).map(|seed| Layer::random(seed, 30, WIDTHS[seed as usize % WIDTHS.len()]));
    for layer in random.chain([Layer::on_surface(5000, (5, 7)), Layer::on_surface(600, (3, 300))]) {
        let expected = layer.expected();
        layer.assert_exact(layer.on_cpu::<f16>(), &expected);
        layer.assert_exact(layer.on_cpu::<bf16>(), &expected);
        layer.assert_exact(layer.on_cpu::<f32>(), &expected);
        layer.assert_exact(layer.on_cpu::<f64>(), &expected);
    }
}

#[test]
fn every_vector_width_follows_the_definition() {
    fn check<T: Feature>(layer: &Layer, level: Level) {
        let ((features, weight, bias, gradient), links) = (layer.arrays::<T>(), layer.rules.links());
        let [features, bias, gradient] = [features.into_dyn(), bias.into_dyn(), gradient.into_dyn()];
        let forward = links.forward_pass(features.shape(), weight.shape(), None).unwrap();
        let backward = links.backward_pass(gradient.shape(), weight.shape()).unwrap();
        let found = [
            cpu::convolve(level, forward, &links.forward, &features.view(), &weight.view(), Some(&bias.view())),
            cpu::convolve(level, backward, links.backward_table(), &gradient.view(), &weight.view(), None),
            conv_weight_gradient(&features, &gradient, &layer.rules),
        ];
        layer.assert_exact(found.map(Result::unwrap), &layer.expected());
    }
    // Every width of a panel, whole and with a rest.
    for (seed, widths) in (0..).zip([(1, 4), (7, 8), (16, 23), (32, 33), (48, 64), (70, 130)]) {
        let layer = Layer::random(seed, 30, widths);
        for level in crate::base::cpu::levels() {
            check::<f32>(&layer, level);
            check::<f64>(&layer, level);
        }
    }
}

/// Depthwise layers on both sides of a vector and of a block's lanes, and groups on both sides of a block's widths.
fn grouped_layers(count: u64) -> impl Iterator<Item = Layer> {
    let depthwise = [2, 7, 8, 24, 33, 64, 72].map(|groups| (groups, 1, 1));
    let others = [(3, 1, 2), (4, 3, 1), (2, 16, 16), (3, 8, 20), (2, 70, 130), (2, 0, 3), (2, 2, 0)];
    let shapes = [depthwise, others].concat().into_iter().cycle();
    let random = (0..count).zip(shapes).map(|(seed, (groups, channels, columns))| {
        Layer::random(seed, 90, (groups * channels, groups * columns)).grouped(groups)
    });
    let large = [[3000, 3, 8], [700, 5, 8], [300, 7, 8], [100, 7, 72]].into_iter().map(|[rows, kernel, groups]| {
        let side = usize::isqrt(2 * rows) + 1;
        Layer::new(surface(rows, side), &[8, side, side], submanifold(kernel), false, (groups, groups)).grouped(groups)
    });
    random.chain(large).chain([Layer::on_surface(1500, (6, 9)).grouped(3)])
}

#[test]
fn grouped_layers_follow_the_definition() {
    for layer in grouped_layers(cases(28)) {
        let expected = layer.expected();
        layer.assert_exact(layer.on_cpu::<f16>(), &expected);
        layer.assert_exact(layer.on_cpu::<bf16>(), &expected);
        layer.assert_exact(layer.on_cpu::<f32>(), &expected);
        layer.assert_exact(layer.on_cpu::<f64>(), &expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_grouped_layers_follow_the_definition() {
    let (ways, layers) = (Way::on_gpu(), Vec::from_iter(grouped_layers(cases(42))));
    layers.into_par_iter().for_each(|layer| layer.assert_exact_on_gpu(layer.expected(), &ways[..5]));
}

#[test]
fn depthwise_kernels_compile() {
    fn program<T: Feature>(channels: usize, architecture: u32) -> Program {
        Depthwise::new::<T>(channels).program::<T>(Properties::of_card(architecture))
    }
    assert_compiles(|sm| {
        vec![program::<f16>(64, sm), program::<bf16>(2, sm), program::<f32>(16, sm), program::<f64>(64, sm)]
    });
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
    assert_error(conv(&features, &weight, &rules.with_groups(2), None), &["groups is 2", "5 out", "divides both"]);
    assert_error(conv(&features, &zeros(&[6, 3, 3, 4]), &rules.with_groups(2), None), &["4 channels", "groups is 2"]);
    for groups in [0, usize::MAX] {
        assert_error(conv_weight_gradient(&features, &features, &rules.with_groups(groups)), &["give 1 to 65535"]);
    }
    assert_error(conv_input_gradient(&features, &weight, &rules), &["gradient has 4 channels"]);
    assert_error(conv_weight_gradient(&features, &zeros(&[2]), &rules), &["gradient has shape [2]"]);
}

/// A pass with enough sites for the widest blocks.
fn pass(channels: usize, columns: usize) -> Pass {
    Pass { sources: 1, targets: 1 << 20, offsets: 27, groups: 1, channels, columns, transposed: false, mirrored: false }
}

#[test]
fn every_plan_fills_every_card() {
    fn check<T: Feature>(limits: DeviceLimits) {
        for (channels, columns) in pairs(&CLASSES[1]) {
            let pass = pass(channels, columns);
            let (convolve, gradient) = (Convolve::new::<T>(pass, limits), WeightGradient::new::<T>(pass, limits));
            // Only Hopper has kernels whose one block keeps a multiprocessor busy.
            let least = if limits.device.architecture == 90 { 1 } else { 2 };
            assert!(convolve.blocks_at_once(27, limits) >= least, "{convolve:?} on {limits:?}");
            assert!(convolve.blocks_at_once(343, limits) >= 1, "{convolve:?} on {limits:?}");
            let least = if limits.device.architecture == 75 { 1 } else { least };
            assert!(gradient.blocks_at_once::<T>(limits) >= least, "{gradient:?} on {limits:?}");
        }
    }
    for limits in
        Properties::CARDS.into_iter().flat_map(|device| [false, true].map(|tf32| DeviceLimits { device, tf32 }))
    {
        [check::<f16>, check::<bf16>, check::<f32>, check::<f64>].iter().for_each(|check| check(limits));
    }
}

#[test]
fn few_sites_are_split_among_the_multiprocessors() {
    for device in Properties::CARDS {
        let with = |targets| {
            let (pass, limits) = (Pass { targets, ..pass(256, 256) }, DeviceLimits { device, tf32: false });
            [Convolve::new::<f16>(pass, limits), Convolve::new::<f32>(pass, limits)]
                .map(|plan| (plan.splits, plan.tasks(pass)))
        };
        assert!(with(1500).iter().all(|&(_, tasks)| 2 * tasks > device.multiprocessors), "{device:?}");
        assert!(with(100_000).iter().all(|&(splits, _)| splits == 1), "{device:?}");
    }
}

#[test]
fn the_tested_classes_reach_every_variant() {
    let widths: Vec<_> = (0..=10).flat_map(|power| [1 << power, (1 << power) + 1]).collect();
    let [least, most] = CLASSES.map(|classes| variants(&[75, 80, 86, 90], &classes));
    let all = variants(&Properties::CARDS.map(|card| card.architecture), &widths);
    assert_eq!(
        all.iter().find(|variant| !least.contains(variant) && !most.contains(variant)).map(Program::to_string),
        None
    );
}

/// All of them take minutes, so this takes an even sample unless `POLYKERN_CASES` asks for more.
#[test]
fn kernels_compile() {
    assert_compiles(|architecture| {
        let mut all = Vec::from_iter(variants(&[architecture], &CLASSES[0]));
        all.sort_by_key(Program::to_string);
        let step = all.len().div_ceil(cases(14) as usize);
        all.into_iter().step_by(step).collect()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_variant_follows_the_definition() {
    let mut ways = Way::on_gpu();
    // So few sites would otherwise be split, and get the shortest blocks.
    ways.iter_mut().for_each(|way| way.limits.device.multiprocessors = 1);
    let layers: Vec<_> = CLASSES.iter().flat_map(|widths| covering(widths, &ways)).collect();
    layers.into_par_iter().filter(|(_, ways)| !ways.is_empty()).for_each(|(widths, ways)| {
        let layer = Layer::on_surface(ROWS_EACH, widths);
        layer.assert_exact_on_gpu(layer.on_cpu::<f64>().map(|exact| exact.into_iter().collect()), &ways);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_layers_follow_the_definition() {
    let ways = Way::on_gpu();
    (0..cases(40)).into_par_iter().for_each(|seed| {
        let rng = &mut rng(seed);
        let layer = Layer::random(seed, any_size(rng, 8.0), (any_size(rng, 8.2), any_size(rng, 8.2)));
        let mut way = ways[rng.random_range(0..ways.len())];
        way.limits.device.multiprocessors = any_size(rng, 7.0);
        layer.assert_exact_on_gpu(layer.expected(), &[way]);
    });
}

/// Runs a layer with as many multiprocessors as Hopper's plans can have while several offsets share a block.
fn assert_exact_with_shared_rows(layer: &Layer) {
    let mut way = Way::new::<f16>(DeviceLimits { device: stream().properties(), tf32: false });
    way.limits.device.multiprocessors = layer.rules.neighbors().nrows() / 192;
    layer.assert_exact_on_gpu(layer.on_cpu::<f64>().map(|exact| exact.into_iter().collect()), &[way]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_offsets_share_the_gradients_rows() {
    let strided = |kernel: &[usize]| RulebookOptions::new(kernel).stride(&[2]);
    let kinds =
        [submanifold(3), submanifold(2), strided(&[3]), strided(&[2]), strided(&[2, 1, 1]), strided(&[1, 5, 5])];
    kinds.into_par_iter().enumerate().for_each(|(at, options)| {
        let (widths, groups) = [((128, 72), 1), ((144, 132), 2), ((190, 130), 1)][at % 3];
        let layer = Layer::new(surface(3000, 78), &[8, 78, 78], options, at == 3, widths);
        assert_exact_with_shared_rows(&layer.grouped(groups));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_cases_follow_the_definition() {
    assert_exact_with_shared_rows(&Layer::on_surface(380, (104, 120)));
    let depthwise = Layer::new(surface(70, 12), &[8, 12, 12], submanifold(5), false, (8, 8)).grouped(8);
    for layer in [depthwise, Layer::on_surface(70, (16, 16)), Layer::on_surface(70, (64, 64))] {
        layer.assert_exact_on_gpu(layer.expected(), &Way::on_gpu()[1..2]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_layers_of_any_size_equal_the_cpus() {
    // Rows on both sides of a tile and a block, and enough that a block goes through many tiles.
    let rows = [31, 32, 33, 127, 128, 1, 257, 129, 5, 5];
    let large = [(1200, (128, 128)), (9000, (3, 18)), (8500, (264, 136))];
    let sizes: Vec<_> = rows.into_iter().zip(WIDTHS).chain(large).collect();
    let ways = Way::on_gpu();
    sizes.into_par_iter().for_each(|(rows, widths)| {
        let layer = Layer::on_surface(rows, widths);
        layer.assert_exact_on_gpu(layer.on_cpu::<f64>().map(|exact| exact.into_iter().collect()), &ways[..8]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bits_repeat_and_f32_is_not_tf32() {
    [inexact(3000, (32, 31)), inexact(900, (70, 130))].into_par_iter().for_each(assert_repeats_at_full_accuracy);
}

fn assert_repeats_at_full_accuracy(layer: Layer) {
    let (stream, plain) = (stream(), ConvOptions::default());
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
fn gpu_f32_keeps_infinite_and_extreme_features() {
    [16, 64].into_iter().for_each(assert_keeps_extremes);
}

fn assert_keeps_extremes(width: usize) {
    let (stream, mut layer) = (stream(), Layer::on_surface(200, (width, width)));
    layer.operands.weight.mapv_inplace(|weight| if weight == 0.0 { 0.125 } else { weight / 8.0 });
    for (row, value) in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f32::MAX.into()].into_iter().enumerate() {
        layer.operands.features[[40 * row, row]] = value;
    }
    let ([found, ..], [expected, ..]) =
        (layer.on_gpu::<f32>(&stream, &layer.gpu_rules(&stream), &ConvOptions::default()), layer.on_cpu::<f32>());
    for (&found, expected) in found.iter().zip(expected) {
        let is_near = expected.is_finite() && (found - expected).abs() <= 1e-6 * expected.abs();
        assert!(found == expected || is_near || (found.is_nan() && expected.is_nan()), "{found} for {expected}");
    }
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
    let out = crate::sparse::cuda::conv(
        &stream,
        features,
        weight,
        &layer.gpu_rules(&stream),
        Some(bias),
        &ConvOptions::default(),
    );
    assert_eq!(out.unwrap().to_host().unwrap(), layer.on_cpu::<f16>()[0]);
}
