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
        ("1 .1 .2 .3\n2 .1 .2 .3\n3 .1 .2 .3\n4 .1 .2 .3\n5 .1 .2 .3\n", "counts the rows"),
        ("0,1,2\n.1,.2,.3\n.1,.2,.3\n.1,.2,.3\n", "pandas"),
        ("x,y,z,X\n1,2,3,4\n", "names two columns"),
        ("1,2,,9\n3,4,,8\n", "a gap or a lost coordinate"),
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
