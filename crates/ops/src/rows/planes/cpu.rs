//! A task owns a few planes of one item. It interleaves them, so that an index serves them all with one instruction.

use std::array::from_fn;

use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};
use num_traits::Zero;

use super::request::Request;
use crate::base::batch::flat;
use crate::base::cpu::{collect, for_each, shaped, zeros};
use crate::rows::checks;
use crate::rows::host::in_c_order;
use crate::{Feature, Index, Result};

const PLANES: usize = 4;
/// The gathered values of each plane that are transposed at once.
const STEP: usize = 4;

/// One value from each of a task's planes.
type Pack<T> = [<T as Feature>::Sum; PLANES];

pub(super) fn gather<T: Feature, I: Index>(
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
) -> Result<ArrayD<T>> {
    let request = Request::of_features(features.shape(), indices.shape(), weights.as_ref().map(|all| all.shape()))?;
    let mut out = shaped(&request.gathered_shape, zeros(&request.gathered_shape)?)?;
    gather_into(out.view_mut(), features, indices, weights).map(|()| out)
}

pub(super) fn gather_into<T: Feature, I: Index>(
    mut out: ArrayViewMutD<T>,
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
) -> Result<()> {
    let request = Request::of_features(features.shape(), indices.shape(), weights.as_ref().map(|all| all.shape()))?;
    request.check_gathered("out", out.shape())?;
    let (features, places) = (flat(features)?, places(indices, request.size)?);
    let weights = weights.as_ref().map(|weights| flat(weights)).transpose()?;
    let all = Terms { request: &request, places: &places, weights: weights.as_deref() };
    in_c_order(&mut out, |out| all.for_each_task(&features, request.size, out, request.count, Terms::gather))
}

pub(super) fn scatter_add<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: Option<ArrayViewD<T::Sum>>,
    size: usize,
) -> Result<ArrayD<T>> {
    let request =
        Request::of_gradient(gradient.shape(), indices.shape(), weights.as_ref().map(|all| all.shape()), size)?;
    let (gradient, places, mut out) = (flat(gradient)?, places(indices, size)?, zeros(&request.features_shape())?);
    let weights = weights.as_ref().map(|weights| flat(weights)).transpose()?;
    let all = Terms { request: &request, places: &places, weights: weights.as_deref() };
    all.for_each_task(&gradient, request.count, &mut out, size, Terms::scatter_add)?;
    shaped(&request.features_shape(), out)
}

/// The checked indices. −1 becomes a place beyond any plane.
fn places<I: Index>(indices: &ArrayViewD<I>, size: usize) -> Result<Vec<u32>> {
    let (table, mut places) = (flat(indices)?, zeros(&[indices.len()])?);
    checks::in_range(&table, indices.shape(), size)?;
    places.iter_mut().zip(table.iter()).for_each(|(place, &index)| *place = index.into() as u32);
    Ok(places)
}

/// The indices and weights of a batch, or of one item.
#[derive(Clone, Copy)]
struct Terms<'a, T: Feature> {
    request: &'a Request,
    places: &'a [u32],
    weights: Option<&'a [T::Sum]>,
}

impl<T: Feature> Terms<'_, T> {
    /// Gives `work` an item's terms, and a few of its planes of `from` and of `to`, which have these lengths.
    fn for_each_task(
        self,
        from: &[T],
        from_length: usize,
        to: &mut [T],
        to_length: usize,
        work: fn(Self, &[T], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let (channels, per_item) = (self.request.channels, self.request.count * self.request.terms);
        let tasks = to.chunks_mut(channels * to_length).enumerate().flat_map(|(item, to)| {
            to.chunks_mut(PLANES * to_length).zip((item * channels..).step_by(PLANES)).map(move |task| (item, task))
        });
        for_each(tasks, (self.places.len() * channels + from.len()) / 2, |(item, (to, first))| {
            let own = item * per_item..(item + 1) * per_item;
            let terms = Self { places: &self.places[own.clone()], weights: self.weights.map(|all| &all[own]), ..self };
            work(terms, &from[first * from_length..][..to.len() / to_length * from_length], to)
        })
    }

    fn gather(self, features: &[T], out: &mut [T]) -> Result<()> {
        let &Request { size, count, terms, .. } = self.request;
        let Some(weights) = self.weights else {
            for (plane, out) in out.chunks_exact_mut(count).enumerate() {
                let plane = &features[plane * size..][..size];
                for (out, &place) in out.iter_mut().zip(self.places) {
                    *out = plane.get(place as usize).copied().unwrap_or(T::zeroed());
                }
            }
            return Ok(());
        };
        let planes = planes_of(features, size);
        let packs = collect((0..size).map(|at| planes.map(|plane| plane[at].widen())))?;
        write_planes(out, count, |at| {
            let mut sums = [T::Sum::zero(); PLANES];
            for (&place, &weight) in self.places[at * terms..][..terms].iter().zip(&weights[at * terms..]) {
                if let Some(pack) = packs.get(place as usize) {
                    sums = from_fn(|plane| sums[plane] + weight * pack[plane]);
                }
            }
            sums
        });
        Ok(())
    }

    fn scatter_add(self, gradient: &[T], out: &mut [T]) -> Result<()> {
        let &Request { size, count, terms, .. } = self.request;
        let (mut packs, planes) = (zeros::<Pack<T>>(&[size])?, planes_of(gradient, count));
        let mut add = |place: u32, values: Pack<T>| {
            if let Some(sums) = packs.get_mut(place as usize) {
                *sums = from_fn(|plane| sums[plane] + values[plane]);
            }
        };
        let values = (0..count).map(|at| planes.map(|plane| plane[at].widen()));
        match self.weights {
            None => values.zip(self.places).for_each(|(values, &place)| add(place, values)),
            Some(weights) => {
                for (at, values) in values.enumerate() {
                    for (&place, &weight) in self.places[at * terms..][..terms].iter().zip(&weights[at * terms..]) {
                        add(place, values.map(|value| weight * value));
                    }
                }
            }
        }
        write_planes(out, size, |at| packs[at]);
        Ok(())
    }
}

/// A task's planes. If it has too few, the last is repeated.
#[inline(always)]
fn planes_of<T>(values: &[T], length: usize) -> [&[T]; PLANES] {
    from_fn(|plane| &values[(plane * length).min(values.len() - length)..][..length])
}

/// Fills a task's planes, which have this length, from the pack at each place.
#[inline(always)]
fn write_planes<T: Feature>(out: &mut [T], length: usize, pack: impl Fn(usize) -> Pack<T>) {
    let (whole, planes) = (length / STEP * STEP, out.len() / length);
    for first in (0..whole).step_by(STEP) {
        let packs: [Pack<T>; STEP] = from_fn(|step| pack(first + step));
        for plane in (0..PLANES).filter(|&plane| plane < planes) {
            out[plane * length + first..][..STEP].copy_from_slice(&packs.map(|pack| T::narrow(pack[plane])));
        }
    }
    for at in whole..length {
        out.chunks_exact_mut(length).zip(pack(at)).for_each(|(plane, value)| plane[at] = T::narrow(value));
    }
}
