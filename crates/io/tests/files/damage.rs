//! Files that are cut off, overstate their size or are damaged at random: no panic and no large allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use polykern_io::{ReadOptions, read_points};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::samples::{self, POINTS};
use crate::{assert_refused, read};

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Notes each thread's largest allocation.
struct TrackingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for TrackingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller upholds `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: TrackingAllocator = TrackingAllocator;

const ALLOCATION_LIMIT: usize = 16 << 20;

fn replaced(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = file.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&file[..at], new.as_bytes(), &file[at + old.len()..]].concat()
}

#[test]
fn a_header_that_claims_billions_gets_a_small_error() {
    for format in ["ascii", "binary_little_endian"] {
        assert_refused(
            "a.ply",
            replaced(&samples::ply(format), "vertex 3", "vertex 9000000000"),
            "3 of the 9000000000",
        );
    }
    for data in ["ascii", "binary", "binary_compressed"] {
        assert_refused("a.pcd", replaced(&samples::pcd(data), "POINTS 4", "POINTS 9000000000"), "9000000000 points");
    }
    for compressed in [false, true] {
        let mut file = samples::las(&POINTS, 2, compressed);
        file[107..111].copy_from_slice(&4_000_000_000_u32.to_le_bytes());
        assert_refused("a.las", file, "4000000000 points");
    }
    assert_refused("a.off", "OFF\n9000000000 0 0\n1 2 3\n", "line 3, after 1 of the 9000000000");
    assert_refused("a.npy", samples::npy("'<f4'", false, "(9000000000, 3)", &[0; 12]), "1 of the 9000000000");
    assert_refused("a.npy", samples::npy("'<f4'", false, "(9000000000, 0, 3)", &[]), "9000000000 clouds");
    assert_refused("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header bytes");
    assert!(LARGEST.get() < ALLOCATION_LIMIT, "{} bytes", LARGEST.get());
}

#[test]
fn a_laz_layer_that_claims_gigabytes_gets_a_small_error() {
    let mut file = samples::las(&POINTS, 7, true);
    let points = u32::from_le_bytes(*file[96..].first_chunk().unwrap()) as usize;
    // The first layer's size follows the table's offset, the first point and the chunk's count.
    file[points + 8 + 36 + 4..][..4].fill(0x7f);
    assert_refused("a.laz", file, "after 0 of the 3 points");
    assert!(LARGEST.get() < ALLOCATION_LIMIT, "{} bytes", LARGEST.get());
}

#[test]
fn a_binary_file_cut_anywhere_is_refused_or_whole() {
    for (name, file) in samples::all().into_iter().filter(|(_, file)| file.contains(&0)) {
        for length in 0..file.len() {
            if let Ok(cloud) = read(name, &file[..length]) {
                // Only a LAZ file's index comes after its points.
                assert!(name.ends_with(".laz") && cloud.points() == POINTS, "{name} cut at {length}");
            }
        }
    }
}

fn damage(file: &mut Vec<u8>, random: &mut SmallRng) {
    const WORDS: [&str; 16] = [
        "\n",
        " ",
        "\t",
        ",",
        ";",
        "\"",
        "#",
        "-",
        ".",
        "0",
        "é",
        "nan",
        "1e999",
        "4294967295",
        "18446744073709551615",
        "((",
    ];
    let at = random.random_range(0..file.len());
    let end = (at + random.random_range(1..12)).min(file.len());
    match random.random_range(0..6) {
        0 => file[at] = random.random(),
        1 => file[at..end].fill(*[0, 0x7f, 0xff].choose(random).unwrap()),
        2 if end - at < file.len() => drop(file.drain(at..end)),
        3 => drop(file.splice(at..at, file[at..end].to_vec())),
        4 => drop(file.splice(at..=at, WORDS.choose(random).unwrap().bytes())),
        _ => drop(file.splice(at..at, WORDS.choose(random).unwrap().bytes())),
    }
}

fn fuzz(rounds: u64) {
    let folder = tempfile::tempdir().unwrap();
    let scan = ("scan.bin", (0..100).flat_map(|at| [at as f32, 7.5, -1.5, 0.25]).flat_map(f32::to_le_bytes).collect());
    for (name, sample) in samples::all().into_iter().chain([scan]) {
        let path = folder.path().join(name);
        for seed in 0..rounds {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut file = sample.clone();
            (0..=seed % 4).for_each(|_| damage(&mut file, &mut random));
            // Some file systems flush a file that is truncated and written again.
            std::fs::remove_file(&path).ok();
            std::fs::write(&path, file).unwrap();
            if let Ok(cloud) = read_points(&path, &ReadOptions::default()) {
                assert!(cloud.points().as_flattened().iter().all(|value| value.is_finite()), "{name}, seed {seed}");
                assert!(cloud.sample_surface(9, 0).is_none_or(|samples| samples.points().len() == 9));
                assert!(cloud.colors().is_none_or(|colors| colors.len() == cloud.points().len()));
            }
            assert!(LARGEST.get() < ALLOCATION_LIMIT, "{name}, seed {seed}: {} bytes", LARGEST.get());
        }
    }
}

#[test]
fn random_damage_is_survived() {
    fuzz(200);
}

#[test]
#[ignore = "takes a minute"]
fn much_random_damage_is_survived() {
    fuzz(10_000);
}
