//! The parts that only show with several threads. The operations' own tests are one folder up.

use rand::Rng;

use super::group::group;
use super::indices::has_repeat;
use super::tasks::even_ranges;
use crate::base::testing::rng;

#[test]
fn groups_equal_those_of_a_stable_sort() {
    // One share and several, with the fewest passes and with more.
    for (count, skipped) in [
        (0, 5),
        (1, 0),
        (40, 1),
        (32_768, 4_095),
        (32_769, 1 << 24),
        (70_000, 300),
        (70_000, 70_000),
        (70_000, u64::MAX),
    ] {
        let rng = &mut rng(count);
        let keys =
            Vec::from_iter((0..count).map(|_| rng.random_range(0..=skipped).max(skipped * rng.random_range(0..2))));
        let mut positions = Vec::from_iter(0..count as u32);
        positions.sort_by_key(|&position| keys[position as usize]);
        let sorted = Vec::from_iter(positions.iter().map(|&position| keys[position as usize]));
        let mut starts = vec![0];
        for run in sorted.chunk_by(u64::eq).filter(|run| run[0] < skipped) {
            starts.push(starts[starts.len() - 1] + run.len() as u32);
        }
        let groups = group(keys, skipped).unwrap();
        assert!(
            (groups.keys, groups.positions, groups.starts) == (sorted, positions, starts),
            "{count} keys to {skipped}"
        );
    }
}

#[test]
fn a_repeat_is_found_within_a_share_and_between_any_two() {
    let distinct = Vec::from_iter((0..90).map(|at| if at % 9 == 4 { -1 } else { at * 37 % 131 }));
    for parts in 1..5 {
        assert!(!has_repeat::<i32>(&[], 131, parts).unwrap() && !has_repeat(&distinct, 131, parts).unwrap());
        for (from, to) in [(0, 1), (0, 45), (0, 89), (45, 89), (88, 89)] {
            let mut indices = distinct.clone();
            indices[to] = indices[from];
            assert!(has_repeat(&indices, 131, parts).unwrap(), "{from} and {to} in {parts} parts");
        }
    }
}

#[test]
fn ranges_cover_all_targets_and_share_the_used_ones() {
    let ranges = |targets: &[usize], parts| Vec::from_iter(even_ranges(targets.len(), |at| targets[at], parts, 100));
    assert_eq!(ranges(&[1, 2, 3, 4, 5, 6], 3), [0..3, 3..5, 5..100]);
    assert_eq!(ranges(&[7, 7, 7, 7], 4), [0..7, 7..100]);
    assert_eq!(ranges(&[0, 99], 16), [0..99, 99..100]);
    assert!(ranges(&[], 4).into_iter().flatten().eq(0..100));
}
