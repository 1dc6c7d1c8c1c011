//! Sampling on the CPU: picks a method for each cloud, and spreads the clouds over the threads.

mod blocks;
mod key;
mod parts;
mod rounds;
mod scan;
mod shortlist;
mod tree;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD};

use super::request::{NAMES, Request, padded_axes};
use super::{Count, Options, Samples};
use crate::base::batch::{Batch, flat};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};
use key::Key;
use tree::Tree;

/// About so many coordinates stay in a core's cache.
const CACHED_VALUES: usize = 100_000;

/// How one cloud is sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// Every pick visits every point.
    Scan,
    /// Several picks together visit every point, in this many parallel parts.
    Shortlist(usize),
    /// Every pick visits the leaves near it. For up to eight axes.
    Tree,
    /// Many picks a round, on this many threads. For up to eight axes.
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
    if padded_axes(dims).is_none() || size <= 256 || count <= if dims > 4 { 200 } else { 100 } {
        let parts = size * dims / CACHED_VALUES;
        if parts == 0 { Method::Scan } else { Method::Shortlist(parts.min(threads).max(1)) }
    } else if threads > 1 && size >= 30_000 {
        Method::Rounds(threads.min(size / 3500))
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
        let check = || batch.check_finite(cloud, values);
        indices.fill(-1);
        let (size, count) = (range.len(), request.asked(cloud).min(range.len()));
        if count == 0 {
            return check();
        }
        let shape = Shape { size, dims: batch.width, count, threads: (cpu::threads() * size + rows / 2) / rows };
        let given = cpu::collect(request.given(cloud).map(|row| row as u32))?;
        let picks =
            sample_cloud(level, plan(shape), Cloud { values, dims: batch.width, given: &given }, count, &check)?;
        let origin = if batch.is_packed() { range.start as i64 } else { 0 };
        indices.iter_mut().zip(&picks).for_each(|(index, pick)| *index = origin + i64::from(pick.index));
        radii.iter_mut().zip(&picks).for_each(|(radius, pick)| *radius = pick.gap.sqrt());
        Ok(())
    })?;
    let radii = request.radii.then(|| cpu::shaped(&shape, radii)).transpose()?;
    Ok(Samples { indices: cpu::shaped(&shape, indices)?, radii })
}

/// One cloud's rows, and the samples with which it begins. There is at least one.
#[derive(Clone, Copy)]
struct Cloud<'a, T> {
    values: &'a [T],
    dims: usize,
    given: &'a [u32],
}

impl<'a, T: Real> Cloud<'a, T> {
    fn len(self) -> usize {
        self.values.len() / self.dims
    }

    #[inline(always)]
    fn row(self, index: u32) -> &'a [T] {
        &self.values[index as usize * self.dims..][..self.dims]
    }

    /// A row, with zeros for the axes that it lacks.
    #[inline(always)]
    fn position<const A: usize>(self, index: u32) -> [T; A] {
        let row = self.row(index);
        std::array::from_fn(|axis| row.get(axis).copied().unwrap_or(T::zero()))
    }

    /// The given rows in bit-reversed order. The first few are then spread over them all even if they came in a scan's
    /// order, so that the gaps fall quickly and the later ones reach few points.
    fn spread_given<const A: usize>(self) -> Result<Vec<[T; A]>> {
        let bits = self.given.len().next_power_of_two().ilog2().max(1);
        let ranks = (0..1_usize << bits).map(|rank| rank.reverse_bits() >> (usize::BITS - bits));
        cpu::collect(ranks.filter_map(|rank| self.given.get(rank)).map(|&row| self.position(row)))
    }
}

/// Refuses a cloud that is not finite.
type Check<'a> = &'a (dyn Fn() -> Result<()> + Sync);

fn sample_cloud<T: Real>(
    level: Level,
    method: Method,
    cloud: Cloud<T>,
    count: usize,
    check: Check,
) -> Result<Vec<Key<T>>> {
    let more = count - cloud.given.len();
    // The rounds' threads look for bad values together.
    if more == 0 || !matches!(method, Method::Rounds(_)) {
        check()?;
    }
    let picks = match (method, padded_axes(cloud.dims)) {
        _ if more == 0 => Vec::new(),
        (Method::Scan, _) => scan::sample(level, cloud, more)?,
        (Method::Shortlist(1), _) => shortlist::sample(level, 1, cloud, more)?,
        // From inside the pool, a pass need not wake the threads.
        (Method::Shortlist(parts), _) => cpu::in_pool(|| shortlist::sample(level, parts, cloud, more))?,
        (_, Some(3)) => with_trees::<T, 3>(level, method, cloud, more, check)?,
        (_, Some(4)) => with_trees::<T, 4>(level, method, cloud, more, check)?,
        (_, Some(6)) => with_trees::<T, 6>(level, method, cloud, more, check)?,
        _ => with_trees::<T, 8>(level, method, cloud, more, check)?,
    };
    let mut samples = cpu::reserve(&[count])?;
    samples.extend(cloud.given.iter().map(|&row| Key::given(row)).chain(picks));
    append_unpicked(samples, count)
}

/// Up to `count` picks that follow the given rows.
fn with_trees<T: Real, const A: usize>(
    level: Level,
    method: Method,
    cloud: Cloud<T>,
    count: usize,
    check: Check,
) -> Result<Vec<Key<T>>> {
    if let Method::Rounds(threads) = method {
        return rounds::sample::<T, A>(level, threads, cloud, count, check);
    }
    let (mut tree, given) = (Tree::<T, A>::new(level, cloud)?, cloud.spread_given()?);
    let (mut picks, mut progress) = (cpu::reserve(&[count])?, cpu::Progress::default());
    tree.lower_by_all(level, &given)?;
    dispatch!(level, simd => loop {
        let (key, position) = tree.best();
        picks.extend((key.gap > T::zero()).then_some(key));
        if key.gap == T::zero() || picks.len() == count {
            return Ok(picks);
        }
        // A pick lowers the gaps of the points that are nearer to it than to any other.
        progress.advance(200 + 8 * tree.len() / picks.len())?;
        tree.lower(simd, position);
    })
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
