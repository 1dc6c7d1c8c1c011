//! OBJ and OFF meshes.

use super::lines::{content_lines, extra_row, parse_count, push_row};
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, cut_off, excerpt};
use crate::surface::Faces;

fn cloud(names: &[&str], columns: Vec<Column>, faces: &Faces) -> Parsed<Cloud> {
    let attributes = names.iter().zip(columns).map(|(name, column)| Attribute::narrowed_if_color(name, column));
    Cloud::from_mesh(attributes.collect(), faces)
}

/// The row of a corner such as `7/2/5`. It counts from 1 or, if negative, back from the `vertices` so far.
fn obj_corner(word: &str, vertices: usize) -> Option<u32> {
    let number: i64 = word.split('/').next()?.parse().ok()?;
    (if number < 0 { vertices as i64 + number } else { number - 1 }).try_into().ok()
}

pub(super) fn read_obj(text: &str) -> Parsed<Cloud> {
    let joined = text.replace("\\\n", " ");
    let mut position = vec![Column::new(Scalar::F64, []); 3];
    let mut color = position.clone();
    let mut faces = Faces::default();
    for (number, line) in content_lines(&joined, 1) {
        let mut words = line.split_whitespace();
        let key = words.next().unwrap_or_default();
        if key.eq_ignore_ascii_case("f") {
            faces.push(words.map(|word| obj_corner(word, position[0].len())));
        } else if key.eq_ignore_ascii_case("v") {
            let words: Vec<&str> = words.collect();
            push_row(&mut position, &words[..words.len().min(3)], number)?;
            if let Some(channels) = words.get(3..6) {
                push_row(&mut color, channels, number)?;
            }
        }
    }
    if position[0].is_empty() {
        return Err("there is no vertex line (\"v x y z\") in this OBJ file".into());
    }
    let (colored, vertices) = (color[0].len(), position[0].len());
    if colored == vertices {
        position.extend(color);
    }
    let mut cloud = cloud(&["x", "y", "z", "red", "green", "blue"], position, &faces)?;
    if (1..vertices).contains(&colored) {
        cloud.notes.push(format!("only {colored} of the {vertices} vertices have a colour, so none is read"));
    }
    Ok(cloud)
}

pub(super) fn read_off(text: &str) -> Parsed<Cloud> {
    let mut lines = content_lines(text, 1);
    let (mut last_line, first) = lines.next().ok_or("the file holds only comments")?;
    let first = first.to_ascii_uppercase();
    // The keyword is optional, and ModelNet's files have the counts directly after it.
    let (flags, mut counts) = first.split_once("OFF").unwrap_or(("", &first));
    if !matches!(flags.trim_start_matches("ST"), "" | "C" | "N" | "CN" | "NC") {
        return Err(format!("line {last_line}: {} is not OFF, COFF or NOFF in three dimensions", excerpt(&first)));
    }
    if counts.is_empty() {
        (last_line, counts) = lines.next().ok_or("the file ends after its first line; it is cut off")?;
    }
    let mut counts = counts.split_whitespace().map(|word| parse_count(word, last_line));
    let [vertices, face_count] = [counts.next().unwrap_or(Ok(0))?, counts.next().unwrap_or(Ok(0))?];

    let mut names = vec!["x", "y", "z"];
    if flags.contains('N') {
        names.extend(["nx", "ny", "nz"]);
    }
    if flags.contains('C') {
        names.extend(["red", "green", "blue"]);
    }
    let mut columns = vec![Column::new(Scalar::F64, []); names.len()];
    let mut faces = Faces::default();
    for (count, what) in [(vertices, "vertices"), (face_count, "faces")] {
        for row in 0..count {
            let (number, line) =
                lines.next().ok_or_else(|| cut_off(&format!("line {last_line}"), row as usize, count, what))?;
            if what == "vertices" {
                push_row(&mut columns, &line.split_whitespace().take(names.len()).collect::<Vec<_>>(), number)?;
            } else {
                faces.push_counted(line.split_whitespace());
            }
            last_line = number;
        }
    }
    match lines.next() {
        Some((number, _)) => Err(extra_row(number)),
        None => cloud(&names, columns, &faces),
    }
}
