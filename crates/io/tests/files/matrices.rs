//! Numbers without column names, as text and as NPY: transposed, with ids or times first, or poses.

use polykern_io::ReadOptions;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{assert_refused, read, read_with, samples};

type Rows = Vec<Vec<f64>>;

fn random(rows: usize, width: usize) -> Rows {
    let mut random = SmallRng::seed_from_u64(7);
    (0..rows).map(|_| (0..width).map(|_| random.random_range(-1.0..1.0)).collect()).collect()
}

fn with_first_column(first: impl Fn(f64) -> f64, mut rows: Rows) -> Rows {
    rows.iter_mut().enumerate().for_each(|(at, row)| row.insert(0, first(at as f64)));
    rows
}

fn whole(rows: Rows) -> Rows {
    rows.iter().map(|row| row.iter().map(|value| (50.0 * value).round()).collect()).collect()
}

fn text(rows: &Rows) -> String {
    rows.iter().map(|row| row.iter().map(f64::to_string).collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn files(rows: &Rows) -> [(&'static str, Vec<u8>); 3] {
    let shape = format!("({}, {})", rows.len(), rows[0].len());
    let by_row: Vec<u8> = rows.concat().into_iter().flat_map(f64::to_le_bytes).collect();
    let by_column: Vec<u8> =
        (0..rows[0].len()).flat_map(|at| rows.iter().flat_map(move |row| row[at].to_le_bytes())).collect();
    [
        ("a.txt", text(rows).into()),
        ("rows.npy", samples::npy("'<f8'", false, &shape, &by_row)),
        ("columns.npy", samples::npy("'<f8'", true, &shape, &by_column)),
    ]
}

fn pick(rows: &Rows, columns: [usize; 3]) -> Vec<[f64; 3]> {
    rows.iter().map(|row| columns.map(|at| row[at])).collect()
}

#[test]
fn a_matrix_that_may_be_transposed_asks_which_way_it_lies() {
    for (count, width) in
        [(3, 4), (3, 8), (4, 12), (3, 17), (3, 40), (4, 1000), (6, 256), (9, 4096), (16, 20), (35, 512)]
    {
        let rows = random(count, width);
        let by_column: Vec<[f64; 3]> = (0..width).map(|at| [0, 1, 2].map(|row| rows[row][at])).collect();
        for (name, file) in files(&rows) {
            assert_refused(name, &file, &format!("may be transposed; give columns={count}"));
            let points = |columns| read_with(name, &file, &ReadOptions::default().columns(columns)).unwrap();
            assert_eq!(points(count).points(), by_column, "{name}");
            assert_eq!(points(width).points(), pick(&rows, [0, 1, 2]), "{name}");
        }
    }
    for (name, file) in files(&random(1, 300)) {
        assert_refused(name, file, "flattened");
    }
}

#[test]
fn ordinary_matrices_need_no_option() {
    let mut sorted = random(500, 6);
    sorted.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let grid = |step: f64, fast: usize| -> Rows {
        let place = |at: usize| [(at % 20) as f64 * step, (at / 20) as f64 * step];
        random(400, 2)
            .iter()
            .enumerate()
            .map(|(at, rest)| vec![place(at)[fast], place(at)[1 - fast], rest[0], rest[1]])
            .collect()
    };
    let sorted_scan = |attributes: &dyn Fn(f64) -> Vec<f64>| -> Rows {
        let point =
            |row: &Vec<f64>| [vec![30.0 + 30.0 * row[0], 20.0 * row[1], row[2]], attributes(row[3].abs())].concat();
        let mut rows: Rows = random(100, 4).iter().map(point).collect();
        rows.sort_by(|a, b| a[0].total_cmp(&b[0]));
        rows
    };
    let shapes = [(1, 3), (1, 4), (2, 7), (3, 3), (5, 8), (40, 35), (100, 131)];
    let others = [
        sorted,
        grid(1.0, 0),
        grid(1.0, 1),
        grid(0.25, 0),
        grid(0.25, 1),
        with_first_column(|_| 0.0, random(30, 3)),
        (0..30).map(|at| vec![f64::from(at), 0.0, f64::from(at).sin()]).collect(),
        whole(random(300, 3)),
        whole(random(300, 4)),
        sorted_scan(&|_| vec![]),
        sorted_scan(&|share| vec![share]),
        sorted_scan(&|share| vec![4000.0 * share]),
        sorted_scan(&|share| vec![(255.0 * share).round(); 3]),
        sorted_scan(&|share| vec![share.sin(), -share.cos(), 0.0]),
        sorted_scan(&|share| vec![share])[97..].to_vec(),
        vec![
            vec![0.0, 0.0, 0.0, 255.0, 0.0, 0.0],
            vec![1.0, 0.0, 0.0, 0.0, 255.0, 0.0],
            vec![0.0, 1.0, 0.0, 0.0, 0.0, 255.0],
        ],
        (0..10).map(|row| (0..4).map(|at| f64::from(4 * row + at)).collect()).collect(),
        random(30, 4).iter().map(|row| vec![5.4e9 + row[0], 6e8 + row[1], row[2], row[3]]).collect(),
    ];
    for (case, rows) in shapes.map(|(rows, width)| random(rows, width)).into_iter().chain(others).enumerate() {
        for (name, file) in files(&rows) {
            assert_eq!(
                read(name, file).map(|cloud| cloud.points().to_vec()),
                Ok(pick(&rows, [0, 1, 2])),
                "case {case}"
            );
        }
    }
}

#[test]
fn a_first_column_of_ids_or_times_is_not_taken_for_x() {
    let path: Rows = (0..200).map(|at| f64::from(at) / 50.0).map(|t| vec![t.sin(), t.cos(), 0.1 * t]).collect();
    let voxels = || whole(random(30, 3));
    let street: Rows = random(50, 3).iter().map(|row| vec![40.0 * row[0], 20.0 * row[1], 2.0 * row[2]]).collect();
    let irregular = |at: f64| 0.3 * at + 0.14 * (at * at).sin();
    let cases = [
        ("point numbers", with_first_column(|at| at, random(30, 3))),
        ("point numbers", with_first_column(|at| 1000.0 + 10.0 * at, random(30, 6))),
        ("point numbers", with_first_column(|at| (at * 7919.0) % 1009.0, random(30, 3))),
        ("point numbers", with_first_column(|at| (at / 10.0).floor(), random(30, 3))),
        ("point numbers", with_first_column(|at| if at < 20.0 { at } else { at + 100.0 }, voxels())),
        ("point numbers", with_first_column(|at| (at * 7.0) % 30.0, voxels())),
        ("point numbers", with_first_column(|at| (at * 7919.0) % 100_003.0, voxels())),
        ("times", with_first_column(irregular, random(30, 3))),
        ("times", with_first_column(irregular, street.clone())),
        ("times", with_first_column(|at| irregular((at / 5.0).floor()), street)),
        ("times", with_first_column(|at| 1.7e9 + 0.1 * at, random(2, 3))),
        ("times", with_first_column(|at| 1.7e18 + 1e8 * at, random(30, 4))),
        ("times", with_first_column(|at| 0.05 * at + if at < 20.0 { 0.0 } else { 3.0 }, random(30, 3))),
        ("times", with_first_column(|at| 345_600.0 + at * at / 7.0, path)),
    ];
    for (what, rows) in cases {
        let width = rows[0].len();
        for (name, file) in files(&rows) {
            assert_refused(name, &file, &format!("may hold {what} or x"));
        }
        let header = ["first", "x", "y", "z", "a", "b", "c"][..width].join(" ");
        assert_eq!(read("a.txt", format!("{header}\n{}", text(&rows))).unwrap().points(), pick(&rows, [1, 2, 3]));
        let as_x = read_with("a.npy", &files(&rows)[1].1, &ReadOptions::default().columns(width));
        assert_eq!(as_x.unwrap().points(), pick(&rows, [0, 1, 2]));
    }
    for (name, file) in files(&with_first_column(|at| 1.7e9 + 0.1 * at, random(30, 2))) {
        assert_refused(name, &file, "may hold times or x");
    }
    let flat = [
        with_first_column(|at| at, random(30, 2)),
        with_first_column(|at| at + 1.0, whole(random(30, 2))),
        with_first_column(|at| (at * 7919.0) % 1009.0, random(30, 2)),
    ];
    for (name, file) in flat.iter().flat_map(files) {
        assert_refused(name, &file, "may hold point numbers or x");
    }
    assert_refused("a.csv", "7,5100020.25,471200.50,12.10,CP\n90,5100023.75,471204.00,11.85,OAK\n", "add a header");
}

#[test]
fn a_trajectory_gives_its_translations() {
    let translations = random(20, 3);
    let poses = |pose: fn(f64, [f64; 3]) -> Vec<f64>| -> Rows {
        pick(&translations, [0, 1, 2]).into_iter().enumerate().map(|(at, t)| pose(at as f64 / 10.0, t)).collect()
    };
    let tum = poses(|t, [x, y, z]| vec![1.7e9 + t, x, y, z, 0.0, 0.0, t.sin(), t.cos()]);
    let kitti = poses(|t, [x, y, z]| vec![t.cos(), -t.sin(), 0.0, x, t.sin(), t.cos(), 0.0, y, 0.0, 0.0, 1.0, z]);
    let square = kitti.iter().map(|row| [&row[..], &[0.0, 0.0, 0.0, 1.0]].concat()).collect();
    for (name, file) in [tum, kitti, square].iter().flat_map(files) {
        let cloud = read(name, file).unwrap();
        assert_eq!(cloud.points(), pick(&translations, [0, 1, 2]), "{name}");
        assert!(cloud.notes()[0].contains("its translation"));
    }
}
