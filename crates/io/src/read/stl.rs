//! STL meshes, as text and binary. The file repeats a vertex in each triangle, and the cloud has it once.

use std::collections::HashMap;

use super::lines::{content_lines, push_row};
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, excerpt, records};
use crate::surface::Faces;
use crate::text;

const HEADER_SIZE: usize = 84;
/// A normal, three corners, and two spare bytes.
const TRIANGLE_SIZE: usize = 50;

pub(super) fn read(file: &[u8]) -> Parsed<Cloud> {
    // Many binary files start with "solid" too, but their count of triangles is no text.
    let start = text::decode(&file[..file.len().min(HEADER_SIZE)]);
    let is_text = !start.contains(|c: char| c.is_control() && !c.is_whitespace()) && !has_binary_size(file);
    let corners = if is_text { text_corners(&text::decode(file))? } else { binary_corners(file)? };

    let (mut faces, mut rows, mut first_uses) = (Faces::default(), HashMap::new(), Vec::new());
    for first in (0..corners[0].len()).step_by(3) {
        faces.push((first..first + 3).map(|corner| {
            // Adding zero makes -0 and 0 one vertex.
            let bits = corners.each_ref().map(|axis| (axis.value(corner) + 0.0).to_bits());
            let row = *rows.entry(bits).or_insert_with(|| {
                first_uses.push(corner);
                first_uses.len() - 1
            });
            row.try_into().ok()
        }));
    }
    let axes =
        ["x", "y", "z"].iter().zip(&corners).map(|(&name, axis)| Attribute::numbers(name, axis.select(&first_uses)));
    Cloud::from_mesh(axes.collect(), &faces)
}

fn triangle_count(file: &[u8]) -> Option<u64> {
    Some(u32::from_le_bytes(*file.get(HEADER_SIZE - 4..)?.first_chunk()?).into())
}

fn has_binary_size(file: &[u8]) -> bool {
    triangle_count(file).is_some_and(|count| HEADER_SIZE as u64 + count * TRIANGLE_SIZE as u64 == file.len() as u64)
}

fn binary_corners(file: &[u8]) -> Parsed<[Column; 3]> {
    let count = triangle_count(file).ok_or("the file ends inside the header of a binary STL file; it is cut off")?;
    let triangles = records(file, HEADER_SIZE, count, TRIANGLE_SIZE, "triangles")?;
    if let uncounted @ 1.. = (file.len() - HEADER_SIZE - triangles.len()) / TRIANGLE_SIZE {
        return Err(format!(
            "the header counts {count} triangles, and there is room for {uncounted} more; export it again"
        ));
    }
    let corners: Vec<u8> =
        triangles.as_chunks::<TRIANGLE_SIZE>().0.iter().flat_map(|row| &row[12..48]).copied().collect();
    Ok([0, 4, 8].map(|offset| Column::from_records(Scalar::F32, &corners, 12, offset, false)))
}

/// The corners of every solid in the file.
fn text_corners(text: &str) -> Parsed<[Column; 3]> {
    let mut corners = [(); 3].map(|()| Column::new(Scalar::F64, []));
    let (mut in_facet, mut is_closed) = (0, false);
    for (number, line) in content_lines(text, 1) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let keyword = words[0].to_ascii_lowercase();
        match keyword.as_str() {
            "vertex" => {
                push_row(&mut corners, &words[1..], number)?;
                in_facet += 1;
            }
            "solid" | "color" | "facet" | "outer" | "endloop" | "endfacet" | "endsolid" | "end" => {
                if let odd @ (1 | 2 | 4..) = std::mem::take(&mut in_facet) {
                    return Err(format!("the facet before line {number} has {odd} vertices, not 3; export it again"));
                }
            }
            _ => return Err(format!("line {number}: {} is not a line of an STL file", excerpt(line))),
        }
        is_closed = matches!(keyword.as_str(), "endsolid" | "end");
    }
    if !is_closed {
        return Err(format!("the file ends after {} triangles, before endsolid; it is cut off", corners[0].len() / 3));
    }
    Ok(corners)
}
