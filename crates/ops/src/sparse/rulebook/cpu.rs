//! Rulebooks on the CPU. An offset keeps sites in order, so each column of a table is a merge of two
//! sorted lists. A thread takes a run of sorted sites, with a cursor into the other list for each offset.

use ndarray::{Array1, Array2, Axis};

use super::geometry::{Geometry, GridMapping, Site};
use super::{Rulebook, Side};
use crate::base::cpu::{self, SharedSlice};
use crate::base::error::ensure;
use crate::{Error, Index, Result};

const ROWS_PER_TASK: usize = 4096;

/// Distinct sites as sorted keys, and the row of each.
pub(super) struct Sites {
    keys: Vec<u128>,
    rows: Vec<i32>,
    /// Each other row, and the first row with its site.
    repeats: Vec<(i32, i32)>,
}

fn key(site: Site) -> u128 {
    site.iter().fold(0, |key, &value| key << 32 | u128::from(value as u32))
}

fn site(key: u128) -> Site {
    [96, 64, 32, 0].map(|shift| (key >> shift) as i32)
}

fn checked_site<I: Index>(given: &[I], row: usize, geometry: &Geometry) -> Result<Site> {
    let Geometry { dims, in_shape, batch_limit, .. } = geometry;
    ensure!(
        (0..*batch_limit).contains(&given[0].into()),
        "coords row {row} is {given:?}; its batch index must be from 0 to {}",
        batch_limit - 1
    );
    let mut site = [given[0].into() as i32, 0, 0, 0];
    for ((to, &value), &size) in site[4 - dims..].iter_mut().zip(&given[1..]).zip(in_shape) {
        ensure!(
            (0..size as i64).contains(&value.into()),
            "coords row {row} is {given:?}, outside spatial_shape {in_shape:?}; \
             remove the row, shift the sites or enlarge the grid"
        );
        *to = value.into() as i32;
    }
    Ok(site)
}

impl Sites {
    /// The caller's coordinates. The error names the first row outside the grid, or else the first repeat.
    pub fn checked<I: Index>(coords: &[I], geometry: &Geometry) -> Result<Self> {
        let (width, mut entries) = (1 + geometry.dims, cpu::zeros::<(u128, i32)>(&[geometry.rows])?);
        let tasks = entries.chunks_mut(ROWS_PER_TASK).zip((0..).step_by(ROWS_PER_TASK));
        // Errors come back as values, so that the first row's is the one reported.
        let outcomes = cpu::map(tasks, 10 * geometry.rows, |(entries, first)| {
            Ok(entries.iter_mut().zip(first..).try_for_each(|(entry, row)| {
                *entry = (key(checked_site(&coords[row * width..][..width], row, geometry)?), row as i32);
                Ok(())
            }))
        })?;
        outcomes.into_iter().collect::<Result<()>>()?;
        cpu::sort(&mut entries)?;
        let runs = entries.chunk_by(|a, b| a.0 == b.0).filter(|run| run.len() > 1);
        let repeats = cpu::collect(runs.flat_map(|run| run[1..].iter().map(|entry| (entry.1, run[0].1))))?;
        if let Some(&(row, earlier)) = repeats.iter().min().filter(|_| !geometry.allow_repeats) {
            let given = &coords[row as usize * width..][..width];
            return Err(Error::Value(format!(
                "coords row {row} is {given:?}, a repeat of row {earlier}; merge the two, as voxelize does"
            )));
        }
        if !repeats.is_empty() {
            entries.dedup_by_key(|entry| entry.0);
        }
        let (mut keys, mut rows) = (cpu::zeros(&[entries.len()])?, cpu::zeros(&[entries.len()])?);
        let tasks =
            keys.chunks_mut(ROWS_PER_TASK).zip(rows.chunks_mut(ROWS_PER_TASK)).zip(entries.chunks(ROWS_PER_TASK));
        cpu::for_each(tasks, 5 * entries.len(), |((keys, rows), entries)| {
            keys.iter_mut().zip(rows).zip(entries).for_each(|((key, row), &entry)| (*key, *row) = entry);
            Ok(())
        })?;
        Ok(Self { keys, rows, repeats })
    }

    fn count(&self) -> usize {
        self.keys.len() + self.repeats.len()
    }

    fn first_rows(&self) -> Result<Array2<i32>> {
        let count = if self.repeats.is_empty() { 0 } else { self.count() };
        let mut rows = cpu::collect(0..count as i32)?;
        self.repeats.iter().for_each(|&(row, first)| rows[row as usize] = first);
        Ok(Array1::from(rows).insert_axis(Axis(1)))
    }

    /// The sites that these reach.
    fn reached(&self, geometry: &Geometry) -> Result<Self> {
        let each = geometry.candidates()?.div_ceil(geometry.rows.max(1));
        // Neighbouring sites reach the same ones, so most repeats go before the lists are joined.
        let lists = cpu::map(self.keys.chunks(ROWS_PER_TASK), 20 * each * self.keys.len(), |sources| {
            let mut keys = cpu::reserve(&[sources.len(), each])?;
            for &from in sources {
                geometry.outward.each(site(from), |_, output| keys.push(key(output)));
            }
            cpu::sort(&mut keys)?;
            keys.dedup();
            keys.shrink_to_fit();
            Ok(keys)
        })?;
        let count = lists.iter().map(Vec::len).sum();
        let mut keys = cpu::zeros(&[count])?;
        let mut rest = &mut keys[..];
        let tasks = lists.into_iter().map(|list| (rest.split_off_mut(..list.len()).unwrap_or_default(), list));
        cpu::for_each(tasks, 5 * count, |(keys, list)| {
            keys.copy_from_slice(&list);
            Ok(())
        })?;
        cpu::sort(&mut keys)?;
        keys.dedup();
        Ok(Self { rows: (0..keys.len() as i32).collect(), keys, repeats: Vec::new() })
    }

    /// The row of `wanted`, or −1. Successive calls with one cursor must ask for rising keys.
    fn find(&self, wanted: u128, cursor: &mut Option<usize>) -> i32 {
        let at = cursor.get_or_insert_with(|| self.keys.partition_point(|&key| key < wanted));
        while self.keys.get(*at).is_some_and(|&key| key < wanted) {
            *at += 1;
        }
        if self.keys.get(*at) == Some(&wanted) { self.rows[*at] } else { -1 }
    }

    /// These sites, with the rows of `others` that the mapping leads to.
    fn side(&self, shape: &[usize], mapping: &GridMapping, others: &Self, offsets: usize) -> Result<Side<Array2<i32>>> {
        let (count, dims) = (self.count(), shape.len());
        let (mut coords, mut table) = (cpu::zeros(&[count, 1 + dims])?, cpu::zeros(&[count, offsets])?);
        let (to_coords, to_table) = (SharedSlice::new(&mut coords), SharedSlice::new(&mut table));
        let tasks = self.rows.chunks(ROWS_PER_TASK).zip(self.keys.chunks(ROWS_PER_TASK));
        cpu::for_each(tasks, 5 * count * offsets, |(rows, keys)| {
            let mut cursors = vec![None; offsets];
            for (&row, &from) in rows.iter().zip(keys) {
                let (from, span) = (site(from), |width: usize| row as usize * width..(row as usize + 1) * width);
                // SAFETY: each site has a row of its own.
                let (coords, line) = unsafe { (to_coords.part(span(1 + dims)), to_table.part(span(offsets))) };
                coords[0] = from[0];
                coords[1..].copy_from_slice(&from[4 - dims..]);
                line.fill(-1);
                mapping.each(from, |offset, other| line[offset] = others.find(key(other), &mut cursors[offset]));
            }
            Ok(())
        })?;
        for (row, first) in self.repeats.iter().map(|&(row, first)| (row as usize, first as usize)) {
            table[row * offsets..][..offsets].fill(-1);
            coords.copy_within(first * (1 + dims)..(first + 1) * (1 + dims), row * (1 + dims));
        }
        let matrix = |width, values| Array2::from_shape_vec((count, width), values).expect("there is a row a site");
        Ok(Side {
            coords: matrix(1 + dims, coords),
            shape: shape.to_vec(),
            table: matrix(offsets, table),
            tiles: None,
            first_rows: None,
        })
    }
}

pub(super) fn build(inputs: Sites, geometry: Geometry) -> Result<Rulebook> {
    let reached = (!geometry.submanifold).then(|| inputs.reached(&geometry)).transpose()?;
    let (outputs, offsets) = (reached.as_ref().unwrap_or(&inputs), geometry.offsets());
    let mut forward = outputs.side(&geometry.out_shape, &geometry.inward, &inputs, offsets)?;
    let backward = || inputs.side(&geometry.in_shape, &geometry.outward, outputs, offsets);
    let mut backward = (!geometry.symmetric).then(backward).transpose()?;
    backward.as_mut().unwrap_or(&mut forward).first_rows =
        geometry.allow_repeats.then(|| inputs.first_rows()).transpose()?;
    Ok(Rulebook::new(geometry, forward, backward))
}
