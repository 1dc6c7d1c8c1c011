//! Segments, and the integers that both they and scatters take.

use super::*;
use crate::Device;
use crate::base::testing::assert_deferred;

/// Random offsets, with each row's segment. Odd seeds leave rows out at both ends.
fn segments(seed: u64, count: usize, size: usize) -> (Vec<i64>, Vec<i64>) {
    let rng = &mut rng(seed);
    let mut offsets = Vec::from_iter((0..=size).map(|_| rng.random_range(0..=count as i64)));
    offsets.sort_unstable();
    if seed.is_multiple_of(2) && size > 0 {
        (offsets[0], offsets[size]) = (0, count as i64);
    }
    let mut indices = vec![-1; count];
    offsets.windows(2).zip(0..).for_each(|(ends, segment)| indices[ends[0] as usize..ends[1] as usize].fill(segment));
    (offsets, indices)
}

fn check<T: Feature>(device: &Device, seed: u64, [count, size, channels]: [usize; 3], reduction: Reduction) {
    let (offsets, indices) = segments(seed, count, size);
    let segments = Segments::from(&offsets).partial(seed % 2 == 1 || size == 0);
    let (rows, gradient) = (quarters::<T>(&mut rng(seed), count, channels), quarters(&mut rng(!seed), size, channels));
    let expected = reference::scatter_reduce(rows.view(), &indices, gradient.view(), reduction);
    let found = device.segment_reduce(&rows, segments, reduction).unwrap();
    let shares = device.segment_reduce_backward(&gradient, segments, count, &found.trace, reduction).unwrap();
    let name = format!("{reduction:?} of {count} rows into [{size}, {channels}] {:?}, seed {seed}", T::KIND);
    assert!((matrix(found.values), matrix(shares)) == expected, "{name}");
}

fn check_table(device: impl Fn() -> Device + Sync) {
    let table = Vec::from_iter(SHAPES.into_iter().flat_map(|shape| REDUCTIONS.map(|reduction| (shape, reduction))));
    table.into_par_iter().enumerate().for_each(|(at, (shape, reduction))| {
        let check = [check::<f32>, check::<f16>, check::<f32>, check::<f64>, check::<f32>][at / 4 % 5];
        check(&device(), (at + at / 4) as u64, shape, reduction);
    });
}

/// The values use all the `bits` of their type, so sums overflow and no float holds them.
fn check_integers<T: Value + Into<i64>>(device: &Device, bits: u32, cast: fn(i64) -> T) {
    for (seed, [count, size, channels]) in (0..).zip([[40, 30, 1], [9000, 3, 4], [700, 9, 10]]) {
        let (rng, (offsets, indices)) = (&mut rng(seed), segments(seed, count, size));
        let rows = Array2::from_shape_simple_fn((count, channels), || cast(rng.random::<i64>() >> (64 - bits)));
        let (indices, options) = (Array1::from(indices), Options::default());
        let inverted = device.invert_indices(&indices, size).unwrap();
        for reduction in REDUCTIONS {
            let expected = Array2::from_shape_fn((size, channels), |(segment, channel)| {
                let values = (offsets[segment]..offsets[segment + 1]).map(|row| rows[[row as usize, channel]].into());
                let (sum, count) = (values.clone().fold(0, i64::wrapping_add), values.clone().count().max(1));
                cast(match reduction {
                    Reduction::Sum => sum,
                    Reduction::Mean => sum.div_euclid(count as i64),
                    Reduction::Max => values.max().unwrap_or(0),
                    Reduction::Min => values.min().unwrap_or(0),
                })
            });
            let in_order = device.segment_reduce(&rows, Segments::from(&offsets).partial(true), reduction).unwrap();
            let scattered = device.scatter_reduce(&rows, &inverted, reduction).unwrap();
            assert_eq!(in_order.trace, scattered.trace);
            assert_eq!([matrix(in_order.values), matrix(scattered.values)], [&expected; 2].map(Clone::clone));
            if reduction == Reduction::Sum {
                assert_eq!(matrix(device.scatter_add(&rows, &indices, size, &options).unwrap()), expected);
            }
        }
    }
}

fn check_other_types(device: &Device) {
    check_integers(device, 32, |value| value as i32);
    check_integers(device, 64, |value| value);
    let (indices, unique) = (array![2, -1, 0], Options::default().unique(true));
    let flags = device.gather(&array![true, false, true], &indices).unwrap();
    assert_eq!(flags, array![true, false, true].into_dyn());
    let colours = device.gather(&array![[1_u8, 2, 3], [4, 5, 6], [7, 8, 9]], &indices).unwrap();
    assert_eq!(colours, array![[7, 8, 9], [0, 0, 0], [1, 2, 3]].into_dyn());
    let labels = device.scatter_add(&array![i64::MAX, 5, -7], &indices, 3, &unique).unwrap();
    assert_eq!(labels, array![-7, 0, i64::MAX].into_dyn());
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_table(|| Device::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_with_the_reference() {
    check_table(|| Device::Cuda(stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_a_small_case() {
    check::<f32>(&Device::Cuda(stream()), 0, [300, 2, 4], Reduction::Sum);
}

/// The CPU takes several narrow rows as one, and merges their sums at the end.
#[test]
fn long_segments_of_any_width_keep_small_terms_and_infinities() {
    for (channels, count) in (1..=18).flat_map(|channels| [64, 65, 127, 301].map(|count| (channels, count))) {
        // Beside 2²⁴ a plain sum would lose each 1. The second segment is the same, but for one infinity.
        let mut rows = Array2::<f32>::ones((2 * count, channels));
        rows.slice_mut(s![2..;count, ..]).fill(16_777_216.0);
        rows.slice_mut(s![count - 1..;count, ..]).fill(-16_777_216.0);
        rows[[count + 5, 0]] = f32::INFINITY;
        let offsets = vec![0, count as i64, 2 * count as i64];
        let mut expected = Array2::from_elem((2, channels), (count - 2) as f32);
        expected[[1, 0]] = f32::INFINITY;
        let sums = segment_reduce(&rows, Segments::from(&offsets), Reduction::Sum).unwrap();
        assert_eq!(matrix(sums.values), expected, "{count} rows of {channels}");
    }
}

#[test]
fn integers_are_exact() {
    check_other_types(&Device::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_integers_are_exact() {
    check_other_types(&Device::Cuda(stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_bad_offsets() {
    let stream = stream();
    let rows = stream.upload(&Array2::<f32>::ones((200, 4))).unwrap();
    for (offsets, segment) in [([1, 100, 200], 0), ([0, 100, 199], 1), ([0, 100, 900], 1)] {
        let offsets = stream.upload(&Array1::<i32>::from(offsets.to_vec())).unwrap();
        crate::cuda::segment_reduce(&stream, &rows, &offsets, Reduction::Sum).unwrap();
        assert_deferred(&stream, &[&format!("segment {segment}")]);
    }
}
