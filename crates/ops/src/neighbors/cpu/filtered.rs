//! One cloud's search in many dimensions: the filter first, and brute force for the queries that it leaves.

use std::sync::{Arc, Mutex, PoisonError};

use fearless_simd::Level;

use super::answer;
use super::collect::{Collector, Sink};
use super::index::Index;
use crate::neighbors::request::SearchSpec;
use crate::neighbors::wide;
use crate::{Real, Result};

pub struct Filtered<'a, T> {
    points: &'a [T],
    width: usize,
    /// Built by the first task that needs it.
    brute_force: Mutex<Option<Arc<Index<T>>>>,
}

impl<'a, T: Real> Filtered<'a, T> {
    /// `None` if brute force alone is faster.
    pub fn new(points: &'a [T], width: usize, queries: usize, spec: SearchSpec<T>) -> Option<Self> {
        let is_faster = wide::cpu::is_faster(&spec, points.len() / width, width, queries);
        is_faster.then(|| Self { points, width, brute_force: Mutex::new(None) })
    }

    pub fn answer<C: Collector<T>>(
        &self,
        level: Level,
        queries: &[T],
        spec: SearchSpec<T>,
        sink: Sink<C::Found>,
    ) -> Result<()> {
        let lists = wide::cpu::nearest(level, self.points, queries, self.width, spec.k)?;
        let left = queries.chunks_exact(self.width).zip(&lists).filter(|(_, list)| list.is_none());
        let left = Vec::from_iter(left.flat_map(|(query, _)| query).copied());
        let mut lists = lists.into_iter();
        // Hands over the filter's answers up to the next query that it left.
        let mut catch_up = |sink: Sink<C::Found>| {
            let mut answered = lists.by_ref().map_while(|list| list);
            answered.try_for_each(|list| sink(&Vec::from_iter(list.into_iter().map(C::keep))))
        };
        if !left.is_empty() {
            let in_turn = &mut |found: &[C::Found]| catch_up(sink).and_then(|()| sink(found));
            answer::<T, C>(level, &*self.brute_force()?, &left, spec, in_turn)?;
        }
        catch_up(sink)
    }

    fn brute_force(&self) -> Result<Arc<Index<T>>> {
        let mut slot = self.brute_force.lock().unwrap_or_else(PoisonError::into_inner);
        let index = match slot.take() {
            Some(index) => index,
            None => Arc::new(Index::on_this_thread(self.points, self.width)?),
        };
        Ok(slot.insert(index).clone())
    }
}
