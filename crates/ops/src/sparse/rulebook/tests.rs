use ndarray::{Array2, Axis, array};
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::reference::Case;
use super::*;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream};

impl Case {
    /// Any kind of convolution, on up to `most` sites of two batch items.
    pub fn random(seed: u64, most: usize) -> Self {
        let rng = &mut rng(seed);
        let (dims, submanifold, transposed) = (3 - (seed / 3 % 3) as usize, seed.is_multiple_of(3), seed % 3 == 2);
        let mut draw = |range: std::ops::Range<usize>| (0..dims).map(|_| rng.random_range(range.clone())).collect();
        let mut case = Self {
            coords: Array2::zeros((0, 1 + dims)),
            shape: draw(1..[80, 16, 7][dims - 1]),
            kernel_size: draw(1..[40, 8, 5][dims - 1]),
            stride: draw(1..if submanifold { 2 } else { 4 }),
            padding: draw(0..3),
            dilation: draw(1..3),
            output_padding: draw(0..1 + usize::from(transposed)),
            submanifold,
            transposed,
        };
        if submanifold {
            case.padding = (0..dims).map(|axis| case.dilation[axis] * (case.kernel_size[axis] - 1) / 2).collect();
        }
        let mut cells: Vec<_> = ndarray::indices([&[2], &case.shape[..]].concat()).into_iter().collect();
        cells.shuffle(rng);
        cells.truncate(rng.random_range(0..=most));
        case.coords = Array2::from_shape_fn((cells.len(), 1 + dims), |(row, axis)| cells[row][axis] as i32);
        if case.out_shape().contains(&0) { Self::random(seed + 9000, most) } else { case }
    }

    pub fn options(&self) -> RulebookOptions {
        let options = RulebookOptions::new(&self.kernel_size).stride(&self.stride).padding(&self.padding);
        let options = options.dilation(&self.dilation).output_padding(&self.output_padding);
        options.submanifold(self.submanifold).transposed(self.transposed)
    }
}

/// `rows` distinct sites of one item, on a rough surface in a grid of `[8, side, side]`.
pub fn surface(rows: usize, side: usize) -> Array2<i32> {
    let rng = &mut rng(1);
    let mut cells: Vec<i32> = (0..(side * side) as i32).collect();
    cells.shuffle(rng);
    let site =
        |cell: &i32| [0, cell / 97 % 6 + i32::from(rng.random_bool(0.1)), cell / side as i32, cell % side as i32];
    cells[..rows].iter().map(site).collect::<Vec<_>>().into()
}

pub fn submanifold(kernel_size: usize) -> RulebookOptions {
    RulebookOptions::new(&[kernel_size]).submanifold(true)
}

#[test]
fn rulebooks_follow_the_definition() {
    for seed in 0..cases(150) {
        let case = Case::random(seed, 60);
        let (rules, (coords, neighbors)) =
            (rulebook(&case.coords, &case.shape, &case.options()).unwrap(), case.outputs());
        assert_eq!((rules.out_coords(), rules.neighbors()), (coords.view(), neighbors.view()), "{case:?}");
        assert_eq!((rules.in_coords(), rules.out_shape()), (case.coords.view(), &case.out_shape()[..]));
        let mut readers = Array2::from_elem(rules.readers().dim(), -1);
        for ((output, offset), &input) in neighbors.indexed_iter().filter(|entry| *entry.1 >= 0) {
            let column = if rules.is_symmetric() { neighbors.ncols() - 1 - offset } else { offset };
            readers[[input as usize, column]] = output as i32;
        }
        assert_eq!(rules.readers(), readers, "{case:?}");
    }
}

/// The case's sites with a third as many again, drawn from them, in a random order.
fn with_repeats(coords: &Array2<i32>, seed: u64) -> Array2<i32> {
    let (rng, count) = (&mut rng(seed), coords.nrows());
    let mut rows = Vec::from_iter((0..count).chain((0..count / 3).map(|_| rng.random_range(0..count.div_ceil(4)))));
    rows.shuffle(rng);
    coords.select(Axis(0), &rows)
}

#[test]
fn only_the_first_row_of_a_site_is_linked() {
    for seed in 0..cases(60) {
        let case = Case::random(seed, 40);
        let (coords, options) = (with_repeats(&case.coords, seed), case.options().allow_repeats(true));
        let first_of = |site: ArrayView1<i32>| coords.outer_iter().position(|other| other == site).unwrap();
        let firsts = Vec::from_iter(coords.outer_iter().map(first_of));
        let (kept, others): (Vec<_>, Vec<_>) = (0..firsts.len()).partition(|&row| firsts[row] == row);
        let rules = rulebook(&coords, &case.shape, &options).unwrap();
        let distinct = rulebook(&coords.select(Axis(0), &kept), &case.shape, &options).unwrap();

        let found = rules.first_rows().map(|rows| Vec::from_iter(rows.iter().map(|&row| row as usize)));
        assert_eq!((found, distinct.first_rows()), ((!others.is_empty()).then_some(firsts), None));
        let renumbered = distinct.neighbors().mapv(|row| if row < 0 { -1 } else { kept[row as usize] as i32 });
        let outputs = if case.submanifold { kept } else { Vec::from_iter(0..rules.neighbors().nrows()) };
        assert_eq!((rules.neighbors().select(Axis(0), &outputs), rules.in_coords()), (renumbered, coords.view()));
        let links = |table: ArrayView2<i32>| table.iter().filter(|&&row| row >= 0).count();
        assert_eq!([rules.neighbors(), rules.readers()].map(links), [links(distinct.neighbors()); 2]);
    }
}

#[test]
fn a_cropped_grid_loses_its_outputs() {
    let (coords, dilated) = (array![[0, 0], [0, 3]], RulebookOptions::new(&[3]).dilation(&[2]).transposed(true));
    let rules = rulebook(&coords, &[4], &dilated.clone().out_shape(&[6])).unwrap();
    assert_eq!((rules.out_shape(), rules.out_coords().column(1)), (&[6][..], array![0, 2, 3, 4, 5].view()));
    assert_eq!(rules.readers(), array![[0, 1, 3], [2, 4, -1]]);
    assert_error(rulebook(&coords, &[4], &dilated.out_shape(&[9])), &["out_shape is 9", "at most 8"]);
    assert_error(rulebook(&coords, &[4], &submanifold(3).out_shape(&[4])), &["set transposed"]);
}

/// Sites, their grid, a kernel and its outputs.
type Known = (Array2<i64>, [usize; 3], RulebookOptions, Array2<i32>);

/// Grids of more than 2³² cells.
fn huge_grids() -> [Known; 3] {
    let (edge, doubling) = (i32::MAX - 4, RulebookOptions::new(&[2]).stride(&[2]));
    let eight =
        Array2::from_shape_fn((8, 4), |(row, axis)| if axis == 0 { 0 } else { 2 + (row as i32 >> (3 - axis) & 1) });
    let corner = array![[i32::MAX, edge - 1, edge - 1, edge - 1]];
    [
        (array![[0, 1, 1, 1]], [1324; 3], doubling.clone().transposed(true), eight),
        (
            array![[90, 999_999, 3, 1], [2, 0, 0, 7]],
            [1_000_000; 3],
            doubling,
            array![[2, 0, 0, 3], [90, 499_999, 1, 0]],
        ),
        (corner.mapv(i64::from), [edge as usize; 3], submanifold(3), corner),
    ]
}

#[test]
fn huge_grids_do_not_overflow() {
    for (coords, shape, options, outputs) in huge_grids() {
        assert_eq!(rulebook(&coords, &shape, &options).unwrap().out_coords(), outputs);
    }
}

fn bad_sites() -> [(Array2<i64>, &'static str); 5] {
    [
        (array![[0, 1, 2], [1, 1, 2], [0, 1, 2]], "row 2 is [0, 1, 2], a repeat of row 0"),
        (array![[0, 1, 2], [0, -1, 2]], "row 1 is [0, -1, 2], outside spatial_shape [4, 5]"),
        (array![[0, 3, 5]], "row 0 is [0, 3, 5], outside"),
        (array![[0, 1 << 32, 0]], "row 0 is [0, 4294967296, 0], outside"),
        (array![[0, 0, 0], [-1, 0, 0]], "row 1 is [-1, 0, 0]; its batch index"),
    ]
}

#[test]
fn bad_input_is_named() {
    for (coords, phrase) in bad_sites() {
        assert_error(rulebook(&coords, &[4, 5], &submanifold(3)), &[phrase]);
    }
    let (coords, plain) = (array![[0, 1, 2]], || RulebookOptions::new(&[3]));
    for (options, phrase) in [
        (RulebookOptions::new(&[0]), "kernel_size is [0]"),
        (RulebookOptions::new(&[3, 3, 3]), "give one value, or 2"),
        (RulebookOptions::new(&[100]), "at most 4096 taps"),
        (RulebookOptions::new(&[5]), "no output along axis 0"),
        (plain().stride(&[0]), "stride is [0]"),
        (plain().dilation(&[usize::MAX]), "dilation is"),
        (plain().padding(&[1 << 30]), "use a smaller grid"),
        (plain().stride(&[1 << 30]).transposed(true), "use a smaller grid"),
        (plain().output_padding(&[1]), "set transposed"),
        (submanifold(3).stride(&[2]), "needs 1"),
        (submanifold(3).padding(&[2]), "centres its kernel with [1, 1]"),
        (submanifold(3).transposed(true), "choose one"),
    ] {
        assert_error(rulebook(&coords, &[4, 5], &options), &[phrase]);
    }
    assert_error(rulebook(&coords, &[4, 5, 6], &plain()), &["coords has shape [1, 3]", "[N, 4]"]);
    assert_error(rulebook(&coords, &[], &plain()), &["spatial_shape is []"]);
    assert_error(rulebook(&array![[0, 0, 0, 0]], &[1 << 30; 3], &plain()), &["2^64 cells"]);
    assert_error(rulebook(&coords, &[4, 5], &submanifold(3)).unwrap().inverse(), &["submanifold"]);
}

#[test]
fn kernels_compile() {
    let others = [side::entering::<i32>(3), side::entering::<i64>(2), side::entering::<i32>(1), tiles::program()];
    let of_dims = |dims| [side::finding(dims), outputs::program(dims)];
    assert_compiles(|_| (1..=3).flat_map(of_dims).chain(others.clone()).collect());
}

#[track_caller]
fn assert_gpu_agrees<I: Index>(coords: &Array2<I>, shape: &[usize], options: &RulebookOptions) {
    let stream = stream();
    let expected = rulebook(coords, shape, options).unwrap();
    let found = cuda::rulebook(&stream, stream.upload(coords).unwrap().view(), shape, options).unwrap();
    for (found, expected) in [
        (found.in_coords(), expected.in_coords()),
        (found.out_coords(), expected.out_coords()),
        (found.neighbors(), expected.neighbors()),
        (found.readers(), expected.readers()),
    ] {
        assert_eq!(found.to_host().unwrap(), expected.into_dyn(), "{shape:?}, {options:?}");
    }
    assert_eq!(found.to_host().unwrap().first_rows(), expected.first_rows(), "{shape:?}, {options:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_rulebooks_equal_the_cpus() {
    (0..cases(54)).into_par_iter().for_each(|seed| {
        let case = Case::random(seed, any_size(&mut rng(seed), 9.0));
        if seed.is_multiple_of(2) {
            assert_gpu_agrees(&case.coords, &case.shape, &case.options());
        } else {
            assert_gpu_agrees(&case.coords.mapv(i64::from), &case.shape, &case.options());
        }
        for coords in [with_repeats(&case.coords, seed), case.coords.clone()] {
            assert_gpu_agrees(&coords, &case.shape, &case.options().allow_repeats(true));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_rulebooks_equal_the_cpus() {
    let strided = || RulebookOptions::new(&[3]).stride(&[2]).padding(&[1]);
    // Both sides of a warp, of the blocks and of a sort by one block.
    for rows in [0, 1, 31, 32, 33, 127, 128, 129, 256, 257, 4096, 4097, 20_000] {
        let side = (2_usize * rows).isqrt() + 1;
        for options in [submanifold(3), strided()] {
            assert_gpu_agrees(&surface(rows, side), &[8, side, side], &options);
        }
    }
    // A full grid fills the queues. Kernels lie on both sides of a window, a word of offsets and a key's bits.
    let cells = Array2::from_shape_fn((2 * 125, 4), |(row, axis)| (row / 5_usize.pow(3 - axis as u32) % 5) as i32);
    let kernels = [[1, 1, 1], [2, 2, 2], [1, 3, 3], [1, 4, 4], [1, 1, 17], [2, 4, 4], [3, 1, 11], [5, 5, 5], [16; 3]];
    let centred = kernels.map(|kernel| RulebookOptions::new(&kernel).submanifold(true));
    let others = [
        submanifold(3),
        submanifold(3).dilation(&[2, 3, 4]),
        strided(),
        strided().transposed(true),
        strided().transposed(true).out_shape(&[7]),
    ];
    for options in centred.iter().chain(&others) {
        assert_gpu_agrees(&cells, &[5, 5, 5], options);
    }
    for dims in 1..=3 {
        let line = Array2::from_shape_fn((70, 1 + dims), |(row, axis)| if axis == dims { row as i32 } else { 1 });
        assert_gpu_agrees(&line, &[70; 3][..dims], &strided());
        assert_gpu_agrees(&line.mapv(i64::from), &[70; 3][..dims], &strided());
    }
    for (coords, shape, options, _) in huge_grids() {
        assert_gpu_agrees(&coords, &shape, &options);
    }
}

/// The larger the grid, the more levels its bitmap has. Sites lie together, or far apart.
#[test]
#[ignore = "needs a GPU"]
fn gpu_outputs_are_found_in_grids_of_any_size() {
    let strided = |stride| RulebookOptions::new(&[3]).stride(&[stride]).padding(&[1]);
    for (rows, side) in [(100, 3000), (3000, 700), (9000, 5000), (9000, 400_000), (30_000, 200_000)] {
        let near = surface(rows, (2_usize * rows).isqrt());
        let far = &near * &array![1, side / 8, side / 250, side / 250] + array![5, 0, 0, 0];
        for (coords, options) in [(&near, strided(2)), (&far, strided(3)), (&far, strided(2).transposed(true))] {
            assert_gpu_agrees(coords, &[side as usize; 3], &options);
        }
    }
    // No tap lands.
    assert_gpu_agrees(&array![[0, 1, 1, 1]], &[100_000; 3], &RulebookOptions::new(&[1]).stride(&[2]));
}

/// With this many sites, some of them agree in all the bits of the hash that a slot keeps.
#[test]
#[ignore = "needs a GPU"]
fn gpu_sites_with_equal_hashes_are_told_apart() {
    let coords = surface(130_000, 500);
    assert_gpu_agrees(&coords, &[8, 500, 500], &submanifold(3));
    assert_gpu_agrees(&with_repeats(&coords, 0), &[8, 500, 500], &submanifold(3).allow_repeats(true));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_names_bad_sites() {
    let stream = stream();
    for (coords, phrase) in bad_sites() {
        for options in [submanifold(3), submanifold(2), RulebookOptions::new(&[2])] {
            assert_error(cuda::rulebook(&stream, stream.upload(&coords).unwrap().view(), &[4, 5], &options), &[phrase]);
        }
    }
}
