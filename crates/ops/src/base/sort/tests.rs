use ndarray::Array1;
use rand::Rng;

use super::*;
use crate::base::testing::{assert_compiles, for_each_seed, rng, static_shared_bytes, stream};

/// The device with fewer multiprocessors, on which a block's share spans several tiles at small sizes.
pub(crate) fn narrowed(mut device: Properties, multiprocessors: usize) -> Properties {
    device.multiprocessors = device.multiprocessors.min(multiprocessors);
    device
}

/// A number below `2^bits`, with each magnitude equally likely.
pub(crate) fn any_size(rng: &mut impl Rng, bits: f64) -> usize {
    rng.random_range(0.0..bits).exp2() as usize
}

/// Counts and multiprocessors: both sides of a warp, a block, each key's tile, a lone block's limit and a squad;
/// several tiles a block; and more squads than a quad has threads.
const SIZES: [(usize, usize); 19] = [
    (0, 1),
    (1, 1),
    (31, 1),
    (32, 1),
    (33, 1),
    (1023, 1),
    (1024, 1),
    (1025, 1),
    (3072, 1),
    (3073, 1),
    (4096, 9),
    (4097, 9),
    (4097, 1),
    (8192, 9),
    (8193, 9),
    (8193, 2),
    (25_000, 3),
    (32_768, 99),
    (70_001, 99),
];

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![sort_program::<u32>(), sort_program::<u64>(), Program::new(&SUM)]);
}

fn check_sort<K: Key + Into<u64>>(stream: &Stream, device: Properties, keys: Array1<K>, with_values: bool, bits: u32) {
    let values = Array1::from_iter((0..keys.len() as u32).map(|row| if with_values { !row } else { row }));
    let mut expected: Vec<(K, u32)> = keys.iter().copied().zip(values.iter().copied()).collect();
    expected.sort_by_key(|pair| u128::from(pair.0.into()) & ((1 << bits) - 1));
    let (keys, values) = (stream.upload(&keys).unwrap(), with_values.then(|| stream.upload(&values).unwrap()));
    let (count, mut layout) = (expected.len(), Layout::default());
    let (sorter, sorted) = (Sorter::new(&mut layout, count, bits, device), stream.empty::<K>(&[count]).unwrap());
    let (scratch, moved) = (Scratch::new(stream, &layout).unwrap(), stream.empty::<u32>(&[count]).unwrap());
    let from = (keys.ptr(), values.as_ref().map_or(Ptr::NULL, DeviceArray::ptr));
    sorter.teams.prepare(stream, &scratch).unwrap();
    // SAFETY: every array holds `count` elements.
    unsafe { sorter.run(stream, &scratch, from, (sorted.ptr(), moved.ptr())) }.unwrap();
    let found: Vec<_> = sorted.to_host().unwrap().into_iter().zip(moved.to_host().unwrap()).collect();
    assert!(found == expected, "{} keys of {bits} bits on {device:?}", found.len());
}

fn check_sum(stream: &Stream, device: Properties, counts: &Array1<u32>) {
    let mut expected = vec![0_u32];
    counts.iter().for_each(|&count| expected.push(expected[expected.len() - 1].wrapping_add(count)));
    let sums = exclusive_sum_on(stream, device, stream.upload(counts).unwrap().view()).unwrap();
    assert!(sums.to_host().unwrap().iter().eq(&expected), "{} counts on {device:?}", counts.len());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sorts_stably_and_sums() {
    let (stream, mut rng) = (stream(), rng(1));
    for (case, (count, multiprocessors)) in SIZES.into_iter().enumerate() {
        let device = narrowed(stream.properties(), multiprocessors);
        let narrow = Array1::from_shape_simple_fn(count, || rng.random::<u32>());
        check_sum(&stream, device, &narrow);
        check_sort(&stream, device, narrow, case % 2 == 0, [32, 0, 5, 22, 9][case % 5]);
        let wide = Array1::from_shape_simple_fn(count, || rng.random::<u64>() & 0xf000_0103_0000_0f01);
        check_sort(&stream, device, wide, case % 2 == 1, [8, 64, 41][case % 3]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sorts_and_sums_random_cases() {
    let check = |seed: u64| {
        let (stream, rng) = (stream(), &mut rng(seed));
        let count = if seed % 200 < 198 { any_size(rng, 15.0) } else { rng.random_range(1..1 << 20) };
        let device = narrowed(stream.properties(), any_size(rng, 9.0));
        // Clearing bits makes keys repeat, and leaves digits unused.
        let kept = rng.random::<u64>() | if rng.random() { rng.random() } else { 0 };
        let keys = Array1::from_shape_simple_fn(count, || rng.random::<u64>() & kept);
        if seed.is_multiple_of(2) {
            let keys = keys.mapv(|key| key as u32);
            check_sum(&stream, device, &keys);
            check_sort(&stream, device, keys, rng.random(), rng.random_range(0..=32));
        } else {
            check_sort(&stream, device, keys, rng.random(), rng.random_range(0..=64));
        }
    };
    for_each_seed(20, [&check, &check]);
}

/// Blocks that wait for each other must all run at once.
#[test]
fn a_team_fits_every_card() {
    let fixed = static_shared_bytes(sort_program::<u64>(), "sort_pairs");
    for card in Properties::CARDS {
        let at_once = card.multiprocessors * card.blocks_at_once(TEAM_THREADS, fixed).min(1);
        for count in (0..31).flat_map(|bits| [1 << bits, (1 << bits) + 1, 3 << bits >> 1]) {
            assert!((1..=at_once).contains(&Teams::for_rows(&mut Layout::default(), count, card).blocks), "{card:?}");
        }
    }
}
