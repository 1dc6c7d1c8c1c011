//! Rulebooks on the CPU: a hash map of each side's sites, probed by threads that own runs of rows.

use ndarray::Array2;
use rustc_hash::FxHashMap;

use super::geometry::{Geometry, Site, Walk};
use super::{Rulebook, Side};
use crate::error::ensure;
use crate::{Error, Index, Result, cpu};

const ROWS_PER_TASK: usize = 1024;

/// Distinct sites, and the row of each.
pub(super) struct Sites {
    list: Vec<Site>,
    rows: FxHashMap<u128, i32>,
}

fn key(site: Site) -> u128 {
    site.iter().fold(0, |key, &value| key << 32 | u128::from(value as u32))
}

impl Sites {
    /// The caller's coordinates. The error names the first bad row.
    pub fn checked<I: Index>(coords: &[I], geometry: &Geometry) -> Result<Self> {
        let Geometry { dims, in_shape, batch_limit, .. } = geometry;
        let mut sites = Self { list: cpu::zeros(&[geometry.rows])?, rows: FxHashMap::default() };
        sites.rows.reserve(geometry.rows);
        for (row, (given, site)) in coords.chunks(1 + dims).zip(&mut sites.list).enumerate() {
            ensure!(
                (0..*batch_limit).contains(&given[0].into()),
                "coords row {row} is {given:?}; its batch index must be from 0 to {}",
                batch_limit - 1
            );
            site[0] = given[0].into() as i32;
            for ((to, &value), &size) in site[4 - dims..].iter_mut().zip(&given[1..]).zip(in_shape) {
                ensure!(
                    (0..size as i64).contains(&value.into()),
                    "coords row {row} is {given:?}, outside spatial_shape {in_shape:?}; \
                     remove the row, shift the sites or enlarge the grid"
                );
                *to = value.into() as i32;
            }
            if let Some(earlier) = sites.rows.insert(key(*site), row as i32) {
                return Err(Error::Value(format!(
                    "coords row {row} is {given:?}, a repeat of row {earlier}; merge the two, as voxelize does"
                )));
            }
        }
        Ok(sites)
    }

    /// The sites that these reach, sorted.
    fn reached(&self, geometry: &Geometry) -> Result<Self> {
        let (mut keys, mut count) = (cpu::zeros::<u128>(&[geometry.candidates()?])?, 0);
        for &site in &self.list {
            geometry.outward.each(site, |_, output| {
                keys[count] = key(output);
                count += 1;
            });
        }
        keys.truncate(count);
        keys.sort_unstable();
        keys.dedup();
        let list = keys.iter().map(|key| [96, 64, 32, 0].map(|shift| (key >> shift) as i32)).collect();
        Ok(Self { list, rows: keys.into_iter().zip(0..).collect() })
    }

    /// These sites, with the rows of `others` that the walk leads to.
    fn side(&self, shape: &[usize], walk: &Walk, others: &Self, offsets: usize) -> Result<Side<Array2<i32>>> {
        let (rows, dims) = (self.list.len(), shape.len());
        let mut table = cpu::zeros(&[rows, offsets])?;
        let tasks = table.chunks_mut(ROWS_PER_TASK * offsets).zip(self.list.chunks(ROWS_PER_TASK));
        cpu::for_each(tasks, 10 * rows * offsets, |(table, sites)| {
            table.fill(-1);
            for (row, &site) in table.chunks_mut(offsets).zip(sites) {
                walk.each(site, |offset, other| row[offset] = others.rows.get(&key(other)).map_or(-1, |&row| row));
            }
            Ok(())
        })?;
        let coordinate =
            |(row, column): (usize, usize)| self.list[row][if column == 0 { 0 } else { column + 3 - dims }];
        Ok(Side {
            coords: Array2::from_shape_fn((rows, 1 + dims), coordinate),
            shape: shape.to_vec(),
            table: Array2::from_shape_vec((rows, offsets), table).expect("the table has this shape"),
            tiles: None,
        })
    }
}

pub(super) fn build(inputs: Sites, geometry: Geometry) -> Result<Rulebook> {
    let reached = (!geometry.submanifold).then(|| inputs.reached(&geometry)).transpose()?;
    let (outputs, offsets) = (reached.as_ref().unwrap_or(&inputs), geometry.offsets());
    let forward = outputs.side(&geometry.out_shape, &geometry.inward, &inputs, offsets)?;
    let backward = || inputs.side(&geometry.in_shape, &geometry.outward, outputs, offsets);
    let backward = (!geometry.symmetric).then(backward).transpose()?;
    Ok(Rulebook::new(geometry, forward, backward))
}
