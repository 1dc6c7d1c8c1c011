//! Sampling on the CPU: picks a method for each cloud, and spreads the clouds over the threads.

mod key;
mod rounds;
mod scan;
mod tree;

use fearless_simd::{Level, Simd};
use ndarray::{ArrayD, ArrayView2, ArrayViewD};

use super::request::{NAMES, Request};
use super::{Count, Options, Samples};
use crate::base::batch::{Batch, flat};
use crate::base::cpu::dispatch;
use crate::base::{cpu, spatial};
use crate::{Real, Result};
use key::Key;
use tree::{LEAF, Tree};

/// How one cloud is sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// Every pick visits every point, in this many parallel parts.
    Scan(usize),
    /// Every pick visits the leaves near it. For up to three axes.
    Tree,
    /// Many picks a round, in about this many parallel trees. For up to three axes.
    Rounds(usize),
}

/// One cloud's work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub size: usize,
    pub dims: usize,
    pub count: usize,
    /// The cloud's fair share of the threads.
    pub threads: usize,
}

pub(super) fn plan(Shape { size, dims, count, threads }: Shape) -> Method {
    if dims > 3 || size <= 256 || count <= 100 {
        Method::Scan(threads.min(size * dims / 400_000).max(1))
    } else if threads > 2 && size >= 50_000 {
        Method::Rounds((8 * threads).min(size / 2048))
    } else {
        Method::Tree
    }
}

pub(super) fn fps<T: Real>(
    points: &ArrayViewD<T>,
    count: Count,
    options: &Options,
) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
    let batch = Batch::on_host(NAMES, points.shape(), options.sizes)?;
    let request = Request::on_host(batch, count, options)?;
    sample(Level::new(), plan, &request, &flat(points)?)
}

pub(super) fn sample<T: Real>(
    level: Level,
    plan: impl Fn(Shape) -> Method + Sync,
    request: &Request,
    values: &[T],
) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
    let (batch, shape) = (&request.batch, request.shape());
    let mut indices = cpu::zeros::<i64>(&shape)?;
    let mut radii = cpu::zeros::<T>(if request.radii { &shape } else { &[0] })?;
    let clouds = if batch.max_rows == 0 && request.width == 0 { 0 } else { batch.items };
    let rows: usize = (0..clouds).map(|cloud| batch.range(cloud).len()).sum();

    let (mut indices_left, mut radii_left) = (&mut indices[..], &mut radii[..]);
    let outputs = (0..clouds).map(|cloud| {
        let width = if batch.is_packed() { request.asked(cloud) } else { request.width };
        let indices = indices_left.split_off_mut(..width).unwrap_or_default();
        (cloud, indices, radii_left.split_off_mut(..width).unwrap_or_default())
    });
    let nanoseconds = (rows * batch.width).saturating_mul(request.width.min(200)) / 8;
    cpu::for_each(outputs, nanoseconds, |(cloud, indices, radii)| {
        let (range, values) = (batch.range(cloud), batch.item(values, cloud));
        batch.check_finite(cloud, values)?;
        indices.fill(-1);
        let (size, count) = (range.len(), request.asked(cloud).min(range.len()));
        if count == 0 {
            return Ok(());
        }
        let shape = Shape { size, dims: batch.width, count, threads: (cpu::threads() * size + rows / 2) / rows };
        let picks = sample_cloud(level, plan(shape), shape, values, request.start(cloud) as usize)?;
        let origin = if batch.is_packed() { range.start as i64 } else { 0 };
        indices.iter_mut().zip(&picks).for_each(|(index, pick)| *index = origin + i64::from(pick.index));
        radii.iter_mut().zip(&picks).for_each(|(radius, pick)| *radius = pick.gap.sqrt());
        Ok(())
    })?;
    let radii = request.radii.then(|| cpu::shaped(&shape, radii)).transpose()?;
    Ok(Samples { indices: cpu::shaped(&shape, indices)?, radii })
}

fn sample_cloud<T: Real>(
    level: Level,
    method: Method,
    shape: Shape,
    values: &[T],
    start: usize,
) -> Result<Vec<Key<T>>> {
    let Shape { size, dims, count, .. } = shape;
    let buckets = || {
        let points = ArrayView2::from_shape((size, dims), values).expect("the values are this cloud's rows");
        spatial::kd_buckets(level, points, LEAF)
    };
    let origin = std::array::from_fn(|axis| if axis < dims { values[start * dims + axis] } else { T::zero() });
    let picks = match method {
        Method::Scan(parts) => scan::sample(level, parts, values, dims, count, start)?,
        Method::Rounds(parts) => rounds::sample(level, parts, &buckets()?, count, start, origin)?,
        Method::Tree => {
            let buckets = buckets()?;
            let mut tree = Tree::new(&buckets, 0..buckets.bounds.len())?;
            dispatch!(level, simd => one_by_one(simd, &mut tree, count, start, origin))?
        }
    };
    append_unpicked(picks, count)
}

#[inline(always)]
fn one_by_one<T: Real, S: Simd>(
    simd: S,
    tree: &mut Tree<T>,
    count: usize,
    start: usize,
    origin: [T; 3],
) -> Result<Vec<Key<T>>> {
    let (mut picks, mut progress) = (cpu::reserve(&[count])?, cpu::Progress::default());
    let (mut key, mut position) = (Key::first(start), origin);
    while key.gap > T::zero() && picks.len() < count {
        picks.push(key);
        // A pick lowers the gaps of the points that are nearer to it than to any other.
        progress.advance(200 + 8 * tree.len() / picks.len())?;
        tree.lower(simd, position);
        (key, position) = tree.best();
    }
    Ok(picks)
}

/// A pick lowers its own gap to zero, and every method stops when no wider gap is left. The points that
/// are still unpicked then repeat picked ones, and follow in the order of their indices.
fn append_unpicked<T: Real>(picks: Vec<Key<T>>, count: usize) -> Result<Vec<Key<T>>> {
    if picks.len() == count {
        return Ok(picks);
    }
    let mut picked = cpu::zeros::<bool>(&[count])?;
    picks.iter().filter(|pick| (pick.index as usize) < count).for_each(|pick| picked[pick.index as usize] = true);
    let unpicked = (0..count as u32).filter(|&index| !picked[index as usize]);
    cpu::collect(picks.into_iter().chain(unpicked.map(|index| Key { gap: T::zero(), index })).take(count))
}
