//! Where a task puts the neighbours of its queries.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::cpu;
use crate::neighbors::request::SearchSpec;
use crate::{Real, Result};

pub trait Output<Found>: Send {
    /// Takes the next query's neighbours. Their cloud starts at the index `base`.
    fn push(&mut self, base: usize, found: &[Found]) -> Result<()>;
    /// The remaining queries have no neighbours.
    fn pad(&mut self) {}
}

/// The rows that are yet to be written, of `k` entries each. A ball query has no distances.
pub struct Table<'a, T> {
    pub indices: &'a mut [i64],
    pub distances: &'a mut [T],
    pub spec: SearchSpec<T>,
}

impl<T: Real> Table<'_, T> {
    /// Takes the first rows.
    pub fn split_off(&mut self, rows: usize) -> Self {
        let indices = self.indices.split_off_mut(..rows * self.spec.k).unwrap_or_default();
        let distances = self.distances.split_off_mut(..rows * self.spec.k).unwrap_or_default();
        Self { indices, distances, spec: self.spec }
    }
}

impl<T: Real> Output<(T, u32)> for Table<'_, T> {
    fn push(&mut self, base: usize, found: &[(T, u32)]) -> Result<()> {
        let row = self.split_off(1);
        for ((index, distance), &(sum, neighbor)) in row.indices.iter_mut().zip(&mut *row.distances).zip(found) {
            (*index, *distance) = ((base + neighbor as usize) as i64, self.spec.metric.distance(sum));
        }
        row.indices[found.len()..].fill(-1);
        row.distances[found.len()..].fill(T::infinity());
        Ok(())
    }

    fn pad(&mut self) {
        self.indices.fill(-1);
        self.distances.fill(T::infinity());
    }
}

impl<T: Real> Output<u32> for Table<'_, T> {
    fn push(&mut self, base: usize, found: &[u32]) -> Result<()> {
        let (used, missing) = self.split_off(1).indices.split_at_mut(found.len());
        used.iter_mut().zip(found).for_each(|(index, &neighbor)| *index = (base + neighbor as usize) as i64);
        missing.fill(-1);
        Ok(())
    }

    fn pad(&mut self) {
        self.indices.fill(-1);
    }
}

/// One list after another, and the length of each.
pub struct Lists<'a> {
    indices: Vec<u32>,
    counts: std::slice::IterMut<'a, i64>,
    /// The room that all tasks together have made for indices.
    reserved: &'a AtomicUsize,
}

impl<'a> Lists<'a> {
    /// The free memory is checked whenever the lists have grown by so many indices.
    const CHECKED_STEP: usize = 1 << 25;

    /// `counts` holds zeros.
    pub fn new(counts: &'a mut [i64], reserved: &'a AtomicUsize) -> Self {
        Self { indices: Vec::new(), counts: counts.iter_mut(), reserved }
    }

    pub fn join(parts: Vec<Self>) -> Result<Vec<i64>> {
        let total = parts.iter().map(|part| part.indices.len()).sum();
        let mut indices = cpu::zeros(&[total])?;
        let mut rest = &mut indices[..];
        let tasks = parts.into_iter().map(|part| (rest.split_off_mut(..part.indices.len()), part.indices));
        cpu::for_each(tasks, total, |(wide, narrow)| {
            wide.unwrap_or_default().iter_mut().zip(narrow).for_each(|(wide, narrow)| *wide = narrow.into());
            Ok(())
        })?;
        Ok(indices)
    }
}

impl Output<u32> for Lists<'_> {
    fn push(&mut self, base: usize, found: &[u32]) -> Result<()> {
        if self.indices.len() + found.len() > self.indices.capacity() {
            let more = found.len().max(self.indices.len() / 2);
            let before = self.reserved.fetch_add(more, Ordering::Relaxed);
            if before / Self::CHECKED_STEP != (before + more) / Self::CHECKED_STEP {
                let bytes = (before + more) * size_of::<i64>();
                cpu::check_memory(format_args!("all neighbours within this radius"), bytes)?;
            }
            self.indices.reserve_exact(more);
        }
        self.indices.extend(found.iter().map(|&neighbor| base as u32 + neighbor));
        *self.counts.next().expect("each query has a count") = found.len() as i64;
        Ok(())
    }
}
