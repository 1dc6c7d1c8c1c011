//! PTS and PTX.

use crate::{assert_refused, numbers, read, samples};

#[test]
fn a_pts_file_may_hold_several_scans() {
    let file = "2\n1 0.5 0.25 -100 1 2 3\n2 1.5 1.25 -9 1 2 3\n1\n3 2.5 2.25 7 1 2 3\n";
    let cloud = read("a.pts", file).unwrap();
    assert_eq!(cloud.points(), [[1.0, 0.5, 0.25], [2.0, 1.5, 1.25], [3.0, 2.5, 2.25]]);
    assert_eq!(numbers(&cloud, "intensity"), [-100.0, -9.0, 7.0]);
    assert_eq!(read("a.pts", format!("Station A\n{file}")).unwrap().points(), cloud.points());
    assert_refused("a.pts", file.replace("\n1\n", "\n5\n"), "after 3 of the 7 points");
    assert_eq!(read("a.pts", "1 2 3\n4 5 6\n").unwrap().points().len(), 2);
}

#[test]
fn each_ptx_scan_is_moved_by_its_own_transform() {
    // A quarter turn about z, and a shift. The second ray has no return.
    let turned =
        "1\n2\n10 0 0\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 0 1\n1 2 3 0.25 9 8 7\n0 0 0 0.5\n";
    let cloud = read("a.ptx", samples::ptx() + turned).unwrap();
    assert_eq!(cloud.points(), [&samples::POINTS[..], &[[8.0, 1.0, 3.0]]].concat());
    assert_eq!((cloud.dropped(), numbers(&cloud, "intensity")[3], cloud.colors().unwrap()[3]), (1, 0.25, [9, 8, 7]));
    assert_refused("a.ptx", turned.replace("0 0 0 0.5\n", ""), "after 1 of the 2 points");
    assert_refused("a.ptx", turned.replace("0 1 0 0\n", "0 1 0 10\n"), "line 7");
    assert_refused("a.ptx", &turned[..30], "header");
}
