//! The cost between two nodes. Coarse levels see the first three axes only.

use fearless_simd::Level;

use super::nodes::{Cloud, Entry, Nodes, squared_distance};
use crate::base::cpu::{self, dispatch};
use crate::transport::schedule::{Measure, ROUNDING_BITS};
use crate::{Real, Result};

/// The rows of the matrix that share each target while it is in the cache.
const BAND: usize = 16;
const LANES: usize = 16;

/// The squared distances between points along the axes after the third. Points are numbered in kd order.
pub enum FurtherAxes<'a> {
    Matrix { sums: Vec<f64>, targets: usize },
    Computed { sum: Box<dyn Fn(usize, usize) -> f64 + Sync + 'a>, axes: usize },
}

impl<'a> FurtherAxes<'a> {
    pub fn new<T: Real>(vectors: Level, clouds: &'a [Cloud<T>; 2], has_matrix: bool) -> Result<Option<Self>> {
        let (axes, targets) = (clouds[0].points.ncols().saturating_sub(3), clouds[1].order.len());
        let point = |side: usize, at: usize| {
            &clouds[side].points.row(clouds[side].order[at] as usize).to_slice().expect("rows are contiguous")[3..]
        };
        let sum = move |source, target| squared_sum(vectors, point(0, source), point(1, target), clouds[0].scale);
        if !has_matrix {
            return Ok((axes > 0).then(|| Self::Computed { sum: Box::new(sum), axes }));
        }
        let mut sums = cpu::zeros(&[clouds[0].order.len(), targets])?;
        let work = sums.len().saturating_mul(4 + axes / 8);
        cpu::for_each(sums.chunks_mut(BAND * targets).enumerate(), work, |(band, sums)| {
            for target in 0..targets {
                for row in 0..sums.len() / targets {
                    sums[row * targets + target] = sum(band * BAND + row, target);
                }
            }
            Ok(())
        })?;
        Ok(Some(Self::Matrix { sums, targets }))
    }

    #[inline(always)]
    pub fn between(&self, source: usize, target: usize) -> f64 {
        match self {
            Self::Matrix { sums, targets } => sums[source * targets + target],
            Self::Computed { sum, .. } => sum(source, target),
        }
    }

    /// Roughly the nanoseconds that `between` takes.
    pub fn work(&self) -> usize {
        if let Self::Computed { axes, .. } = self { 4 + axes / 4 } else { 2 }
    }
}

/// The order of the sum is the same for every vector width.
#[inline(always)]
fn squared_sum<T: Real>(vectors: Level, from: &[T], to: &[T], scale: f64) -> f64 {
    let square = |a: T, b: T| (a.as_f64() * scale - b.as_f64() * scale).powi(2);
    let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<LANES>(), to.as_chunks::<LANES>());
    let rest: f64 = from_rest.iter().zip(to_rest).map(|(&a, &b)| square(a, b)).sum();
    if from.is_empty() {
        return rest;
    }
    dispatch!(vectors, _simd => {
        let mut sums = [0.0; LANES];
        for (from, to) in from.iter().zip(to) {
            (0..LANES).for_each(|lane| sums[lane] += square(from[lane], to[lane]));
        }
        rest + sums.iter().sum::<f64>()
    })
}

pub struct Costs<'a> {
    pub squared: bool,
    pub further: Option<&'a FurtherAxes<'a>>,
}

impl Costs<'_> {
    #[inline(always)]
    pub fn between(&self, nodes: &[Nodes; 2], source: usize, target: usize) -> f64 {
        let sum = squared_distance(nodes[0].point(source), nodes[1].point(target));
        let sum = self.further.map_or(sum, |further| sum + further.between(source, target));
        if self.squared { sum } else { sum.sqrt() }
    }

    pub fn measure(&self, nodes: &[Nodes; 2], plan: &[Entry], total: i64) -> Measure {
        let mut sums = Measure::default();
        for entry in plan {
            let (source, target, mass) = (entry.source as usize, entry.target as usize, entry.mass as f64);
            let (cost, p, q) = (self.between(nodes, source, target), nodes[0].prices[source], nodes[1].prices[target]);
            let (slack, magnitude) = (cost + p + q, cost + p.abs() + q.abs());
            sums.cost += mass * cost;
            sums.gap += mass * slack;
            sums.magnitude += mass * magnitude;
            sums.squares += mass * (slack - magnitude / (1_u64 << ROUNDING_BITS) as f64).max(0.0).powi(2);
        }
        let [cost, gap, magnitude, squares] =
            [sums.cost, sums.gap, sums.magnitude, sums.squares].map(|sum| sum / total as f64);
        Measure { cost, gap, magnitude, squares }
    }
}
