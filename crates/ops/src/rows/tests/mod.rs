use half::{bf16, f16};
use ndarray::{Array1, Array2, Ix2, array, s};
use polykern_gpu::{DeviceArray, Properties, Stream, View};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::*;
use crate::Real;
use crate::base::sort::tests::{any_size, narrowed};
use crate::base::testing::{assert_compiles, assert_error, cases, devices, rng, stream};

mod interpolation;
mod segments;

const REDUCTIONS: [Reduction; 4] = [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min];

/// Indices, rows and channels, on both sides of a pack, a block, a chunk, a span and a team of one block.
const SHAPES: [[usize; 3]; 18] = [
    [0, 0, 4],
    [0, 3, 4],
    [5, 0, 4],
    [5, 3, 0],
    [1, 1, 1],
    [63, 1, 3],
    [64, 1, 8],
    [65, 255, 18],
    [300, 256, 16],
    [9, 7, 257],
    [9, 7, 256],
    [130, 2, 72],
    [4095, 1, 1],
    [513, 70_000, 4],
    [4096, 1, 2],
    [4097, 5000, 8],
    [13_000, 2, 1],
    [9000, 150, 6],
];

/// Quarters, whose sums are exact in any order, with many ties.
pub(crate) fn quarters<T: Feature>(rng: &mut SmallRng, rows: usize, channels: usize) -> Array2<T> {
    Array2::from_shape_simple_fn((rows, channels), || T::narrow(T::Sum::of(f64::from(rng.random_range(-40..40)) / 4.0)))
}

pub(crate) fn matrix<T>(array: ArrayD<T>) -> Array2<T> {
    array.into_dimensionality::<Ix2>().unwrap()
}

struct Case<T> {
    name: String,
    features: Array2<T>,
    rows: Array2<T>,
    indices: Array1<i64>,
    options: Options,
}

impl<T: Feature> Case<T> {
    fn new(seed: u64, [count, size, channels]: [usize; 3], unique: bool) -> Self {
        let mut rng = rng(seed);
        let least = if size == 0 || seed.is_multiple_of(2) { -1 } else { 0 };
        let mut indices: Vec<i64> = (0..count).map(|_| rng.random_range(least..size as i64)).collect();
        if unique {
            indices = (0..size as i64).chain(std::iter::repeat_n(-1, count.saturating_sub(size) + 2)).collect();
            indices.shuffle(&mut rng);
            indices.truncate(count);
        }
        Self {
            name: format!("{count} indices into [{size}, {channels}] {:?}, unique {unique}, seed {seed}", T::KIND),
            features: quarters(&mut rng, size, channels),
            rows: quarters(&mut rng, count, channels),
            indices: indices.into(),
            options: Options::default().unique(unique),
        }
    }

    fn table(&self) -> &[i64] {
        self.indices.as_slice().unwrap()
    }

    fn added(&self) -> Array2<T> {
        reference::scatter_add(self.features.view(), self.rows.view(), self.table())
    }

    fn reduced(&self, reduction: Reduction) -> (Array2<T>, Array2<T>) {
        reference::scatter_reduce(self.rows.view(), self.table(), self.features.view(), reduction)
    }

    #[track_caller]
    fn same(&self, found: Result<ArrayD<T>>, expected: &Array2<T>) {
        assert!(matrix(found.unwrap()) == expected, "{}", self.name);
    }

    fn check_cpu(&self) {
        let Self { features, rows, indices, options, name } = self;
        let (size, channels) = features.dim();
        self.same(gather(features, indices), &reference::gather(features.view(), self.table()));
        self.same(scatter_add(rows, indices, size, options), &self.reduced(Reduction::Sum).0);
        for (level, unique) in
            crate::base::cpu::levels().into_iter().flat_map(|level| [(level, false), (level, options.unique)])
        {
            let mut out = features.clone();
            let (to, from) = (out.as_slice_mut().unwrap(), rows.as_slice().unwrap());
            cpu::scatter_add(level, to, from, channels, self.table(), unique).unwrap();
            assert!(out == self.added(), "{name}");
        }
        let (inverted, mut out) = (invert_indices(indices, size).unwrap(), features.clone());
        scatter_add_inverted(&mut out, rows, &inverted.view()).unwrap();
        assert!(out == self.added(), "{name}");
        for reduction in REDUCTIONS {
            let (found, expected) =
                (scatter_reduce(rows, &inverted.view(), reduction).unwrap(), self.reduced(reduction));
            self.same(scatter_reduce_backward(features, indices, &found.trace, reduction), &expected.1);
            for level in crate::base::cpu::levels() {
                let (mut values, mut trace) = (found.values.mapv(|_| T::zeroed()), found.trace.mapv(|_| 0));
                let (to, from, view) = (values.as_slice_mut().unwrap(), rows.as_slice().unwrap(), inverted.view());
                let runs = cpu::Runs::of(&view).unwrap();
                cpu::reduce(level, to, trace.as_slice_mut().unwrap(), cpu::Rows::new(from, channels), runs, reduction)
                    .unwrap();
                assert!(values == found.values && trace == found.trace, "{name}");
            }
            let at_once = scatter_reduce_indices(rows, indices, size, reduction, true).unwrap();
            self.same(
                scatter_reduce_indices(rows, indices, size, reduction, false).map(|found| found.values),
                &expected.0,
            );
            assert!(at_once.values == found.values && at_once.trace == found.trace, "{name}");
            self.same(Ok(found.values), &expected.0);
        }
    }

    /// Everything is queued before anything is read back.
    fn check_gpu(&self, stream: &Stream, reductions: &[Reduction]) {
        let (size, options, name) = (self.features.nrows(), &self.options, &self.name);
        let (features, rows) = (stream.upload(&self.features).unwrap(), stream.upload(&self.rows).unwrap());
        let (wide, narrow) = (stream.upload(&self.indices), stream.upload(&self.indices.mapv(|index| index as i32)));
        let (wide, narrow) = (wide.unwrap(), narrow.unwrap());
        let (features, rows, wide, narrow) = (features.view(), rows.view(), wide.view(), narrow.view());
        let changed = |change: &dyn Fn(polykern_gpu::ViewMut<T>) -> Result<()>| {
            let mut out: DeviceArray<T> = stream.empty(features.shape())?;
            // SAFETY: two arrays of one shape.
            unsafe { stream.copy(features.ptr_on(stream, "features")?, out.ptr(), features.len()) }?;
            change(out.view_mut()).map(|()| out)
        };
        let added = self.added();
        let mut results = vec![
            (cuda::gather(stream, features, narrow), reference::gather(self.features.view(), self.table())),
            (cuda::scatter_add(stream, rows, wide, size, options), self.reduced(Reduction::Sum).0),
        ];
        // With two multiprocessors, a few thousand indices go through buckets.
        for device in devices(stream).into_iter().chain([narrowed(stream.properties(), 2)]) {
            results.push((changed(&|out| cuda::add(stream, device, out, true, rows, narrow, options)), added.clone()));
        }
        if !options.unique {
            let inverted = cuda::invert_indices(stream, wide, size).unwrap();
            results.push((changed(&|out| cuda::scatter_add_inverted(stream, out, rows, &inverted.view())), added));
            for &reduction in reductions {
                let (values, shares) = self.reduced(reduction);
                let found = cuda::scatter_reduce(stream, rows, &inverted.view(), reduction).unwrap();
                let at_once = cuda::scatter_reduce_indices(stream, rows, narrow, size, reduction).unwrap();
                for found in [found, at_once] {
                    let backward = cuda::scatter_reduce_backward(stream, features, wide, found.trace.view(), reduction);
                    results.extend([(backward, shares.clone()), (Ok(found.values), values.clone())]);
                }
            }
            let on_host = invert_indices(&self.indices, size).unwrap();
            assert!(inverted.tables.each_ref().map(|table| table.to_host().unwrap()) == on_host.tables, "{name}");
        }
        for (found, expected) in results {
            self.same(Ok(found.unwrap().to_host().unwrap()), &expected);
        }
    }

    fn check(seed: u64, shape: [usize; 3], on_gpu: bool, reductions: &[Reduction]) {
        for case in [false, true].map(|unique| Self::new(seed, shape, unique)) {
            if on_gpu { case.check_gpu(&stream(), reductions) } else { case.check_cpu() }
        }
    }
}

type Check = fn(u64, [usize; 3], bool, &[Reduction]);

const TYPES: [Check; 4] = [Case::<f16>::check, Case::<f32>::check, Case::<bf16>::check, Case::<f64>::check];

fn check_table(on_gpu: bool) {
    let shapes = SHAPES.into_iter().flat_map(|shape| [(TYPES[0], shape), (TYPES[1], shape)]);
    let packs = TYPES.into_iter().flat_map(|check| [3, 6, 12, 8].map(|channels| (check, [200, 2, channels])));
    let table: Vec<_> = shapes.chain(packs).zip(0..).collect();
    table.into_par_iter().for_each(|((check, shape), seed)| check(seed, shape, on_gpu, &REDUCTIONS));
}

fn check_random_cases(count: u64, on_gpu: bool) {
    (0..cases(count)).into_par_iter().for_each(|seed| {
        let rng = &mut rng(seed);
        let bits = if seed % 16 < 15 { [10.0, 9.0, 5.0] } else { [15.0, 13.0, 4.0] };
        let (shape, reduction) = (bits.map(|bits| any_size(rng, bits)), REDUCTIONS[seed as usize % 4]);
        TYPES[rng.random_range(0..4)](seed, shape, on_gpu, &[reduction]);
    });
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_table(false);
    check_random_cases(48, false);
    Case::<f16>::check(0, [60_000, 20_000, 8], false, &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_with_the_reference() {
    check_table(true);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_a_small_case_of_short_rows() {
    TYPES[0](0, [200, 2, 8], true, &REDUCTIONS);
    TYPES[1](0, [8300, 700, 2], true, &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_random_cases() {
    check_random_cases(16, true);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_inverts_with_every_tile() {
    let stream = stream();
    let with = |kibibytes: usize, multiprocessors| -> Properties {
        let mut device = narrowed(stream.properties(), multiprocessors);
        device.shared_memory = device.shared_memory.min(kibibytes << 10);
        device
    };
    // Two blocks, on both sides of each tile's size; several tiles of each size; and two squads.
    let edges = [8192, 8193, 16_384, 16_385, 32_768, 32_769].map(|count| (count, with(227, 2)));
    let others = [(17_000, with(64, 2)), (35_000, with(99, 2)), (45_000, with(227, 9))];
    for (seed, (count, device)) in (0..).zip(edges.into_iter().chain(others)) {
        let size = [70_000, 300, 1][seed as usize % 3];
        let indices = Case::<f32>::new(seed, [count, size, 0], false).indices;
        let found = cuda::invert_on(&stream, device, stream.upload(&indices).unwrap().view(), size).unwrap();
        let tables = found.tables.map(|table| table.to_host().unwrap());
        assert!(tables == invert_indices(&indices, size).unwrap().tables, "{count} into {size} on {device:?}");
    }
}

/// Enough rows for buckets. They all fit; or two are left to the sort, for a run of 64 and for being too full.
#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_with_and_without_buckets() {
    fn check<T: Feature>(seed: u64, shape: [usize; 3]) {
        let mut case = Case::<T>::new(seed, shape, false);
        case.check_gpu(&stream(), &REDUCTIONS);
        case.indices.mapv_inplace(|index| if [9, 17].contains(&index) { -1 } else { index });
        case.indices.slice_mut(s![..6400;100]).fill(9);
        case.indices.slice_mut(s![1..6300;100]).fill(17);
        case.indices.slice_mut(s![10_000..17_000]).mapv_inplace(|index| index.max(0) / 1024 * 1024);
        case.check_gpu(&stream(), &REDUCTIONS);
    }
    let checks = [check::<f32>, check::<f32>, check::<f16>];
    let shapes = [[270_001, 30_000, 3], [300_000, 1_100_000, 1], [265_000, 100_000, 8]];
    checks.into_par_iter().zip(shapes).enumerate().for_each(|(seed, (check, shape))| check(seed as u64, shape));
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| {
        use cuda::tiling::{programs, widths};
        // The variants are many, so the kinds of reduction take turns among the types and widths.
        let integers = |source| widths::<i32>(source).chain(widths::<i64>(source));
        let sources = [(&cuda::reduce::REDUCE, 1), (&cuda::segments::SEGMENTS, 4), (&cuda::buckets::BUCKETS, 4)];
        let reductions = sources.into_iter().flat_map(|(source, step)| {
            let variants = programs(source).into_iter().chain(integers(source)).step_by(step);
            let variants = variants.zip([0_usize, 1, 2].into_iter().cycle());
            variants.map(|(program, extreme)| program.with("EXTREME", extreme).with("WEIGHTED", false))
        });
        let weighted = widths::<f16>(&cuda::reduce::REDUCE).skip(3).chain(widths::<f64>(&cuda::reduce::REDUCE).skip(1));
        let weighted = weighted.map(|program| program.with("EXTREME", false).with("WEIGHTED", true));
        let direct = programs(&cuda::DIRECT)
            .into_iter()
            .chain(integers(&cuda::DIRECT).step_by(2))
            .chain(widths::<u8>(&cuda::GATHER));
        let others = programs(&cuda::interpolate::INTERPOLATE)
            .into_iter()
            .step_by(3)
            .chain([4, 8, 16].map(cuda::reduce::invert_program));
        reductions.chain(weighted).chain(direct).chain(others).collect()
    });
}

#[test]
fn halves_are_summed_in_single_precision() {
    let (ones, indices) = (Array2::from_elem((4096, 1), f16::ONE), Array1::<i32>::zeros(4096));
    assert_eq!(scatter_add(&ones, &indices, 1, &Options::default()).unwrap()[[0, 0]].to_f32(), 4096.0);
}

#[test]
fn rows_of_every_short_width_are_gathered() {
    let indices = array![2, -1, 0, 2, 1];
    for channels in 0..36 {
        let features = quarters::<f16>(&mut rng(0), 3, channels);
        let expected = reference::gather(features.view(), &[2, -1, 0, 2, 1]);
        assert_eq!(matrix(gather(&features, &indices).unwrap()), expected, "{channels} channels");
    }
}

#[test]
fn a_mean_of_halves_is_compensated_from_64_rows_on_with_a_sort_or_without() {
    // Beside 2²⁴ a plain sum in single precision loses each 1.
    let run = |count: usize| [vec![16_777_216.0], vec![1.0; count - 2], vec![-16_777_216.0]].concat();
    let rows = Array1::from_iter([run(63), run(64)].concat()).mapv(bf16::from_f32).insert_axis(ndarray::Axis(1));
    let indices = Array1::from_shape_fn(127, |at| i32::from(at >= 63));
    let sorted = scatter_reduce(&rows, &invert_indices(&indices, 2).unwrap().view(), Reduction::Mean).unwrap();
    let at_once = scatter_reduce_indices(&rows, &indices, 2, Reduction::Mean, true).unwrap();
    for found in [sorted, at_once] {
        assert_eq!(matrix(found.values).mapv(bf16::to_f32), array![[0.0], [62.0 / 64.0]]);
    }
}

#[test]
fn long_sums_of_any_target_keep_their_small_terms() {
    // Beside 2²⁴ a plain sum would lose each 1. The targets lie in several pages of errors, and one has a short run.
    let indices = Array1::from_shape_fn(4001, |at| if at == 4000 { 64 } else { [0, 63, 65, 299][at % 4] });
    let rows = Array2::from_shape_fn((4001, 5), |(at, _)| if at / 4 == 100 { 16_777_216_f32 } else { 1.0 });
    let rows = &rows - Array2::from_shape_fn((4001, 1), |(at, _)| if at / 4 == 999 { 16_777_216_f32 } else { 0.0 });
    let sums = scatter_add(&rows, &indices, 300, &Options::default()).unwrap();
    assert_eq!([0, 63, 64, 65, 299, 1].map(|target| sums[[target, 4]]), [999.0, 999.0, 1.0, 999.0, 999.0, 0.0]);
}

/// Rows with NaN and −∞ for one target, and the winner in each channel.
fn unusual_maxima() -> (Array2<f32>, ArrayD<i32>) {
    let (nan, low) = (f32::NAN, f32::NEG_INFINITY);
    (array![[1.0, low, nan], [nan, low, 9.0], [nan, low, nan]], array![[1, 0, 0]].into_dyn())
}

#[test]
fn nan_and_minus_infinity_can_be_maxima() {
    let ((rows, winners), inverted) = (unusual_maxima(), invert_indices(&array![0, 0, 0], 1).unwrap());
    let [unsorted, untraced] =
        [true, false].map(|traced| scatter_reduce_indices(&rows, &array![0, 0, 0], 1, Reduction::Max, traced));
    assert_eq!(untraced.unwrap().values.to_string(), "[[NaN, -inf, NaN]]");
    for found in [scatter_reduce(&rows, &inverted.view(), Reduction::Max), unsorted].map(Result::unwrap) {
        assert_eq!((&found.trace, format!("{}", found.values)), (&winners, "[[NaN, -inf, NaN]]".into()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_nan_and_minus_infinity_can_be_maxima() {
    let (stream, (rows, winners)) = (stream(), unusual_maxima());
    let inverted = cuda::invert_indices(&stream, stream.upload(&array![0, 0, 0]).unwrap().view(), 1).unwrap();
    let rows = stream.upload(&rows).unwrap();
    let found = cuda::scatter_reduce(&stream, rows.view(), &inverted.view(), Reduction::Max).unwrap();
    let values = found.values.to_host().unwrap();
    assert_eq!((found.trace.to_host().unwrap(), format!("{values}")), (winners, "[[NaN, -inf, NaN]]".into()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_takes_rows_at_any_alignment() {
    let (stream, case) = (stream(), Case::<f16>::new(0, [70, 70, 8], false));
    let indices = stream.upload(&case.indices).unwrap();
    for skipped in [1, 2, 4] {
        let padded: Array1<f16> = std::iter::repeat_n(f16::NAN, skipped).chain(case.rows.iter().copied()).collect();
        let padded = stream.upload(&padded).unwrap();
        // SAFETY: the rows lie at that offset.
        let rows = unsafe { View::<f16>::from_raw(&stream, padded.ptr().offset(skipped).address(), &[70, 8]) };
        let gathered = cuda::gather(&stream, rows, indices.view()).unwrap();
        case.same(Ok(gathered.to_host().unwrap()), &reference::gather(case.rows.view(), case.table()));
        let sums = cuda::scatter_add(&stream, rows, indices.view(), 70, &case.options).unwrap();
        case.same(Ok(sums.to_host().unwrap()), &case.reduced(Reduction::Sum).0);
    }
}

#[test]
fn any_layout_works() {
    let case = Case::<f32>::new(0, [40, 9, 5], false);
    let mut out = case.features.t().as_standard_layout().into_owned();
    let (rows, indices) = (case.rows.slice(s![..;-1, ..]), case.indices.slice(s![..;-1]));
    scatter_add_into(&mut out.view_mut().reversed_axes(), &rows, &indices, &case.options).unwrap();
    assert_eq!(out.t(), case.added());
    case.same(gather(&out.t(), &case.indices), &reference::gather(out.t(), case.table()));
}

#[test]
fn bad_calls_are_named_and_change_nothing() {
    let (mut out, rows, options) = (Array2::<f32>::ones((3, 2)), ndarray::Array3::ones((2, 2, 2)), Options::default());
    for bad in [3, -2, i64::MAX, i64::MIN] {
        let indices = array![[0, -1], [bad, 1]];
        assert_error(scatter_add_into(&mut out, &rows, &indices, &options), &["indices[1, 0]", &bad.to_string()]);
        assert_error(gather(&out, &indices), &["indices[1, 0]", "3 rows"]);
        assert_error(invert_indices(&indices, 3), &["indices[1, 0]"]);
    }
    assert_eq!(out, Array2::ones((3, 2)));
    assert_error(gather(&rows, &array![0]), &["features has shape [2, 2, 2]"]);
    assert_error(scatter_add(&rows, &array![0, 1], 3, &options), &["rows has shape [2, 2, 2] and indices [2]"]);
    assert_error(scatter_add_into(&mut out, &array![[1.0]], &array![0], &options), &["out has shape [3, 2]"]);
    assert_error(scatter_add(&array![[1.0_f32]], &array![0], usize::MAX, &options), &["no memory"]);
    assert_error(invert_indices(&array![0], 1 << 31), &["2147483648 rows"]);
    let inverted = invert_indices(&array![0], 2).unwrap();
    assert_error(scatter_add_inverted(&mut out, &array![[1.0, 1.0]], &inverted.view()), &["inverted for 2"]);
    assert_error(scatter_reduce_backward(&out, &array![0], &array![1], Reduction::Mean), &["trace has shape [1]"]);
}

/// The items' own results, stacked.
fn check_batch(device: &crate::Device, seed: u64) {
    let rng = &mut rng(seed);
    let [items, size, count, channels] = [4, 50, 3000, 20].map(|most| rng.random_range(0..=most));
    let features = quarters::<f32>(rng, items * size, channels).into_shape_with_order((items, size, channels)).unwrap();
    let indices = Array2::from_shape_simple_fn((items, count), || rng.random_range(-1..size as i64));
    let rows = device.gather(&features, &indices).unwrap();
    let sums = device.scatter_add(&rows, &indices, size, &Options::default().batched(true)).unwrap();
    assert_eq!((rows.shape(), sums.shape()), (&[items, count, channels][..], features.shape()));
    for (item, (features, indices)) in features.outer_iter().zip(indices.rows()).enumerate() {
        let expected = reference::gather(features, &indices.to_vec());
        assert_eq!(rows.index_axis(ndarray::Axis(0), item), expected.view().into_dyn());
        let expected = reference::scatter_add(Array2::zeros(features.dim()).view(), expected.view(), &indices.to_vec());
        assert_eq!(sums.index_axis(ndarray::Axis(0), item), expected.into_dyn());
    }
}

#[test]
fn each_item_of_a_batch_has_its_own_rows() {
    (0..cases(40)).for_each(|seed| check_batch(&crate::Device::Cpu, seed));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_item_of_a_random_batch_has_its_own_rows() {
    let device = crate::Device::Cuda(stream());
    (0..cases(40)).for_each(|seed| check_batch(&device, seed));
}
