use polykern_io::{Decimal, ReadOptions, Values};

use crate::{assert_refused, numbers, read, read_with, values};

#[test]
fn tables_as_people_save_them_read_alike() {
    let tables = [
        "1.5 2 3\n4 -5.25 1006\n",
        "  1.5   2\t3  \n\n4 -5.25 1.006e3",
        "1.5, 2, 3\n+4, −5.25, 1006\n",
        "1,5;2;3\n4;-5,25;1006\n",
        "1,5\t2\t3\n4\t-5,25\t1006\n",
        "1,5 2 3\n4 -5,25 1006\n",
        "1,5, 2, 3\n4, -5,25, 1006\n",
        "\"1,5\",\"2\",\"3\"\n\"4\",\"-5,25\",\"1006\"\n",
        "1.5|2|3\n4|-5.25|1006\n",
        "1,5;2;3\n4;-5,25;1 006,0\n",
        "1.5,2,3\n4,-5.25,\"1,006.0\"\n",
        "sep=;\nX;Y;Z;\n1.5;2;3;\n;;;\n4;-5.25;1006;\n",
        "Site 4, visit 2024\n\nx,y,z\nm,m,m\n1.5,2,3\n4,-5.25,1006\nEnd of file\n",
        "x,y,z\n-,-,-\n1.5,2,3\n4,-5.25,1006\n",
        "1.5\t\t2\t\t3\n4\t\t-5.25\t\t1006\n",
        "Scan of 12 May 2024\n1.5 2 3\n4 -5.25 1006\n",
        "2\n1.5 2 3 -90 1 2 3\n4 -5.25 1006 -80 4 5 6\n",
        "# x and y are in metres\n1.5 2 3 # first\n// gap\n4 -5.25 1006\n",
        "x,y,z\n1.5,2,3 # first, by hand\nx,y,z\n4,-5.25,1006\n",
        "//Z,Y,X\n3,2,1.5\n1006,-5.25,4\n",
        "# z,y,x\n3 2 1.5\n1006 -5.25 4\n",
        "Z (m) Y (m) X (m)\n3 2 1.5\n1006 -5.25 4\n",
        "Point,Northing [m],Easting [m],Elevation [m],Note\n7,2,1.5,3,\"oak, \"\"old\"\"\n tree\"\n8,-5.25,4,1006,\n",
        "id,a,b,c\n10,1.5,2,3\n20,4,-5.25,1006\n",
        ",0,1,2\n0,1.5,2,3\n1,4,-5.25,1006\n",
        ",1.5,2,3\n,4,-5.25,1006\n",
        "\tx\ty\tz\n0\t1.5\t2\t3\n1\t4\t-5.25\t1006\n",
        "P1 1.5 2 3\nP2 4 -5.25 1006\n",
        "x y z \"a note\"\n1.5\t\"2\"\t3 \"a b\"\n4 -5.25 1006 \"\"\n",
        "x, y, z, note\n1.5, 2, 3, \"oak, old\" \n4, -5.25, 1006, elm\n",
        "x,y,z,note\n1.5,2,3,\"oak\n4,-5.25,1006,\"elm\"\n",
        "# x and y are in metres\n1.5 2 3 9 9 9\n4 -5.25 1006 9 9 9\n",
        "# Columns: id z y x\n7 3 2 1.5\n90 1006 -5.25 4\n",
        "# timestamp tx ty tz qx qy qz qw\n0.1 1.5 2 3 0 0 0 1\n0.2 4 -5.25 1006 0 0 0 1\n",
        "qw,qx,qy,qz,tx,ty,tz\n1,0,0,0,1.5,2,3\n1,0,0,0,4,-5.25,1006\n",
        "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m]\n14036,1.5,2,3\n14037,4,-5.25,1006\n",
        "GPS time,a,b,c\n0.1,1.5,2,3\n0.2,4,-5.25,1006\n",
        "r,g,b,X1,X2,X3\n9,8,7,1.5,2,3\n6,5,4,4,-5.25,1006\n",
        "mass,X3,X2,X1\n0.5,3,2,1.5\n0.25,1006,-5.25,4\n",
        "mass,x_world,y_world,z_world\n0.5,1.5,2,3\n0.25,4,-5.25,1006\n",
        "nx,ny,nz,intensity,id,u,v,w\n0,0,1,0.5,7,1.5,2,3\n0,1,0,0.25,8,4,-5.25,1006\n",
        "a,b,c,ux,uy,uz\n1.5,2,3,0,0,1\n4,-5.25,1006,0,1,0\n",
        "x;y;z;date\n1,5;2;3;01.02.2024\n4;-5,25;1006;1.2\n",
    ];
    for table in tables {
        let points = read("table.txt", table).map(|cloud| (cloud.points().to_vec(), cloud.dropped()));
        assert_eq!(points, Ok((vec![[1.5, 2.0, 3.0], [4.0, -5.25, 1006.0]], 0)), "{table:?}");
    }
}

#[test]
fn doubt_and_damage_are_named_with_their_line() {
    let tables = [
        ("1,234\t2,345\t3,456\n", "line 1: the comma in \"1,234\" may mark decimals or thousands"),
        ("1.5;2;3\n4,5;5;6\n", "line 1 has \"1.5\" and line 2 has \"4,5\""),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal commas"),
        ("1 2 3\n4 5 6\n7 8", "line 3 has 2 values"),
        ("1 2\n4 5 6\n7 8 9", "line 1 has 2 values"),
        ("x,y,z\n1,oops,3\n4,5,6\n", "line 2: \"oops\" is not a coordinate"),
        ("1,oops,3\n4,5,6\n", "line 1: \"oops\" is not a coordinate"),
        ("1 2 3\nsecond scan\n4 5 6\n", "line 2: \"second scan\" is not a row"),
        ("1 .1 .2 .3\n2 .1 .2 .3\n3 .1 .2 .3\n4 .1 .2 .3\n5 .1 .2 .3\n", "may hold point numbers"),
        ("0,1,2\n.1,.2,.3\n.1,.2,.3\n.1,.2,.3\n", "pandas"),
        ("x,y,z,X\n1,2,3,4\n", "names two columns"),
        ("1,2,,9\n3,4,,8\n", "a gap or a lost coordinate"),
        ("x,y,z,note\n1,2,3,\"a\nb\"\n4,oops,6,c\n", "line 4: \"oops\""),
        ("x,1,2,3,4\ny,5,6,7,8\nz,1,2,3,4\n", "transposed"),
        ("#   IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME\n1 1 0 0 0 .5 .5 .5 1 a.jpg\n", "points3D.txt"),
        ("1,2,3\n#DIV/0!,5,6\n7,8,9\n", "line 2: \"#DIV/0!\" is not a coordinate"),
        ("hello\nworld\n", "no rows of coordinates"),
    ];
    for (table, cause) in tables {
        assert_refused("table.csv", table, cause);
    }
}

#[test]
fn the_decimal_option_settles_a_doubt() {
    for (decimal, x) in [(Decimal::Comma, 1.234), (Decimal::Point, 1234.0)] {
        let options = ReadOptions::default().decimal(decimal);
        assert_eq!(read_with("a.tsv", "1,234\t2\t3\n", &options).unwrap().points(), [[x, 2.0, 3.0]]);
    }
}

#[test]
fn rows_without_coordinates_are_dropped_with_their_attributes() {
    let cloud = read("a.csv", b"x,y,z,mass,name\nNA,,nan,1,a\n1,2,3,2.5,caf\xe9\n4,,6,3,c\n7,8,9,,d\n").unwrap();
    assert_eq!(cloud.points(), [[1.0, 2.0, 3.0], [7.0, 8.0, 9.0]]);
    assert_eq!(cloud.dropped(), 2);
    assert!(cloud.notes()[0].contains("dropped 2 of 4 rows"));
    assert!(matches!(numbers(&cloud, "mass")[..], [2.5, missing] if missing.is_nan()));
    assert_eq!(*values(&cloud, "name"), Values::Text(vec!["café".into(), "d".into()]));
}

#[test]
fn a_flat_table_gets_a_height_of_zero() {
    assert_eq!(read("a.csv", "1,2\n3,4\n").unwrap().points(), [[1.0, 2.0, 0.0], [3.0, 4.0, 0.0]]);
    assert!(read("a.csv", "x,y,depth\n1,2,3\n").unwrap().notes()[0].contains("no z"));
}

#[test]
fn colmap_points_have_tracks_of_any_length() {
    let header = "# 3D point list with one line of data per point:\n\
                  #   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n\
                  # Number of points: 2, mean track length: 2.5\n";
    for track in ["", " 3 6 4 21", " 3 6 4 21 5 5 8 130"] {
        let rows = format!("811 0.5 1.25 -2 10 20 30 0.4 1 17 2 85\n52 0.75 1.5 -2.25 40 50 60 0.9{track}\n");
        let cloud = read("points3D.txt", format!("{header}{rows}")).unwrap();
        assert_eq!(cloud.points(), [[0.5, 1.25, -2.0], [0.75, 1.5, -2.25]]);
        assert_eq!(cloud.colors().unwrap(), [[10, 20, 30], [40, 50, 60]]);
        assert_eq!(numbers(&cloud, "POINT3D_ID"), [811.0, 52.0]);
    }
}

#[test]
fn columns_of_one_name_are_all_kept() {
    let cloud = read("a.csv", "x,y,z,a,a,a\n1,2,3,4,5,6\n").unwrap();
    assert_eq!(["a", "a_2", "a_3"].map(|name| numbers(&cloud, name)[0]), [4.0, 5.0, 6.0]);
}

#[test]
fn degrees_get_a_note() {
    let cloud = read("a.csv", "Lat,Lon,Alt\n52.5,13.25,40\n").unwrap();
    assert_eq!(cloud.points(), [[13.25, 52.5, 40.0]]);
    assert!(cloud.notes()[0].contains("degrees"));
}

#[test]
fn labels_in_a_legacy_encoding_are_decoded() {
    let label = "Старый дуб у дороги";
    let text = format!("x;y;z;name\n1;2;3;{label}\n");
    let cloud = read("a.csv", encoding_rs::WINDOWS_1251.encode(&text).0).unwrap();
    assert_eq!(*values(&cloud, "name"), Values::Text(vec![label.into()]));
}

#[test]
fn a_total_or_a_mean_is_not_a_point() {
    let rows = "id,x,y,z\n1,1.5,2,3\n2,4.5,6,7\n";
    for summary in ["Total,6,8,10\n", "Sum:,6,8,10\nAverage,3,4,5\n"] {
        let cloud = read("a.csv", format!("{rows}{summary}")).unwrap();
        assert_eq!(cloud.points(), [[1.5, 2.0, 3.0], [4.5, 6.0, 7.0]]);
        assert!(cloud.notes()[0].contains("from line 4 on"));
    }
    for point in ["3,6,8,10\n", "total,9,9,9\n"] {
        assert_eq!(read("a.csv", format!("{rows}{point}")).unwrap().points().len(), 3);
    }
}

#[test]
fn rows_that_a_spreadsheet_has_quoted_whole_are_split() {
    let cloud = read("a.csv", "\"y,x,z\"\n\"1.5,2,3\"\n\"4,5,6\"\n").unwrap();
    assert_eq!(cloud.points(), [[2.0, 1.5, 3.0], [5.0, 4.0, 6.0]]);
}
