//! A task owns a few planes of one item. It interleaves them, so that an index serves them all with one instruction.

use std::array::from_fn;

use fearless_simd::{Level, Simd};
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};
use num_traits::Zero;

use super::request::Request;
use crate::base::batch::flat;
use crate::base::cpu::{dispatch, for_each, reserve, shaped, zeros};
use crate::rows::checks;
use crate::rows::cpu::lanes::{narrow, widen};
use crate::rows::host::in_c_order;
use crate::rows::value::is_half;
use crate::{Feature, Index, Result};

const PLANES: usize = 4;
/// So few planes are summed one at a time.
const FEW_PLANES: usize = 2;
/// The gathered values of each plane that are transposed at once.
const STEP: usize = 4;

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
    let (table, mut places) = (flat(indices)?, reserve(&[indices.len()])?);
    checks::in_range(&table, indices.shape(), size)?;
    places.extend(table.iter().map(|&index| index.into() as u32));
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
        let (planes, mut packs) = (planes_of::<T, PLANES>(features, size), reserve(&[size])?);
        dispatch!(level::<T>(), simd => {
            read_planes(simd, planes, #[inline(always)] |_, pack| packs.push(pack));
            write_planes(simd, out, count, #[inline(always)] |at| {
                let mut sums = [T::Sum::zero(); PLANES];
                for (&place, &weight) in self.places[at * terms..][..terms].iter().zip(&weights[at * terms..]) {
                    if let Some(pack) = packs.get(place as usize) {
                        sums = from_fn(|plane| sums[plane] + weight * pack[plane]);
                    }
                }
                sums
            });
        });
        Ok(())
    }

    fn scatter_add(self, gradient: &[T], out: &mut [T]) -> Result<()> {
        let &Request { size, count, .. } = self.request;
        dispatch!(level::<T>(), simd => {
            if out.len() > FEW_PLANES * size {
                return self.add_planes::<PLANES>(simd, gradient, out);
            }
            for (plane, out) in out.chunks_exact_mut(size).enumerate() {
                self.add_planes::<1>(simd, &gradient[plane * count..][..count], out)?;
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn add_planes<const P: usize>(self, simd: impl Simd, gradient: &[T], out: &mut [T]) -> Result<()> {
        let &Request { size, count, terms, .. } = self.request;
        let (mut packs, planes) = (zeros::<T::Sum>(&[size, P])?, planes_of::<T, P>(gradient, count));
        let (packs, places) = (packs.as_chunks_mut::<P>().0, &self.places[..count * terms]);
        let mut add = |place: u32, values: [T::Sum; P]| {
            if let Some(sums) = packs.get_mut(place as usize) {
                *sums = from_fn(|plane| sums[plane] + values[plane]);
            }
        };
        match self.weights {
            None => read_planes(
                simd,
                planes,
                #[inline(always)]
                |at, values| add(places[at], values),
            ),
            Some(weights) => read_planes(
                simd,
                planes,
                #[inline(always)]
                |at, values| {
                    for (&place, &weight) in places[at * terms..][..terms].iter().zip(&weights[at * terms..]) {
                        add(place, from_fn(|plane| weight * values[plane]));
                    }
                },
            ),
        }
        write_planes(
            simd,
            out,
            size,
            #[inline(always)]
            |at| packs[at],
        );
        Ok(())
    }
}

/// Only half precision gains from wider instructions, for its conversions. The compiler would split other packs up.
fn level<T: Feature>() -> Level {
    if is_half::<T>() { Level::new() } else { Level::baseline() }
}

/// A task's planes. If it has too few, the last is repeated.
#[inline(always)]
fn planes_of<T, const P: usize>(values: &[T], length: usize) -> [&[T]; P] {
    from_fn(|plane| &values[(plane * length).min(values.len() - length)..][..length])
}

/// Gives `visit` each place in the planes, and the pack of their values there.
#[inline(always)]
fn read_planes<T: Feature, const P: usize>(
    simd: impl Simd,
    planes: [&[T]; P],
    mut visit: impl FnMut(usize, [T::Sum; P]),
) {
    let length = planes[0].len();
    let planes = planes.map(|plane| &plane[..length]);
    #[expect(clippy::needless_range_loop, reason = "it indexes each plane")]
    for at in 0..length {
        visit(at, widen::<T, P>(simd, from_fn(|plane| planes[plane][at])));
    }
}

/// Fills a task's planes, which have this length, from the pack at each place.
#[inline(always)]
fn write_planes<T: Feature, const P: usize>(
    simd: impl Simd,
    out: &mut [T],
    length: usize,
    pack: impl Fn(usize) -> [T::Sum; P],
) {
    let (whole, planes) = (length / STEP * STEP, out.len() / length);
    for first in (0..whole).step_by(STEP) {
        let packs: [_; STEP] = from_fn(
            #[inline(always)]
            |step| pack(first + step),
        );
        for plane in (0..P).filter(|&plane| plane < planes) {
            let values = narrow::<T, STEP>(simd, from_fn(|step| packs[step][plane]));
            out[plane * length + first..][..STEP].copy_from_slice(&values);
        }
    }
    for at in whole..length {
        for (plane, value) in out.chunks_exact_mut(length).zip(narrow::<T, P>(simd, pack(at))) {
            plane[at] = value;
        }
    }
}
