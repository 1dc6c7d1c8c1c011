//! The cost between two nodes. Coarse levels see the first three axes only.

use fearless_simd::Level;

use super::nodes::{Cloud, Entry, Nodes, squared_distance};
use crate::base::cpu::{self, dispatch};
use crate::transport::schedule::Measure;
use crate::{Real, Result};

/// The rows of the matrix that share each target while it is in the cache.
const BAND: usize = 16;
const LANES: usize = 32;

/// The squared distances between points along the axes after the third.
pub struct FurtherAxes {
    vectors: Level,
    axes: usize,
    /// Each side's coordinates, in kd order.
    values: [Vec<f64>; 2],
    matrix: Option<Vec<f64>>,
    targets: usize,
}

impl FurtherAxes {
    pub fn new<T: Real>(vectors: Level, clouds: &[Cloud<T>; 2], has_matrix: bool) -> Result<Option<Self>> {
        let axes = clouds[0].points.ncols().saturating_sub(3);
        if axes == 0 {
            return Ok(None);
        }
        let values = |cloud: &Cloud<T>| -> Result<_> {
            let mut values = cpu::reserve(&[cloud.order.len(), axes])?;
            for &row in &cloud.order {
                let point = cloud.points.row(row as usize).to_slice().expect("rows are contiguous");
                values.extend(point[3..].iter().map(|value| value.as_f64() * cloud.scale));
            }
            Ok(values)
        };
        let (values, targets) = ([values(&clouds[0])?, values(&clouds[1])?], clouds[1].order.len());
        let mut further = Self { vectors, axes, values, matrix: None, targets };
        if has_matrix {
            let mut matrix = cpu::zeros(&[clouds[0].order.len(), targets])?;
            let work = matrix.len().saturating_mul(4 + axes / 8);
            cpu::for_each(matrix.chunks_mut(BAND * targets).enumerate(), work, |(band, sums)| {
                for target in 0..targets {
                    for row in 0..sums.len() / targets {
                        sums[row * targets + target] = further.compute(band * BAND + row, target);
                    }
                }
                Ok(())
            })?;
            further.matrix = Some(matrix);
        }
        Ok(Some(further))
    }

    #[inline(always)]
    pub fn between(&self, source: usize, target: usize) -> f64 {
        self.matrix.as_ref().map_or_else(|| self.compute(source, target), |sums| sums[source * self.targets + target])
    }

    /// Roughly the nanoseconds that `between` takes.
    pub fn work(&self) -> usize {
        if self.matrix.is_some() { 2 } else { 4 + self.axes / 4 }
    }

    /// The order of the sum is the same for every vector width.
    fn compute(&self, source: usize, target: usize) -> f64 {
        let [(from, from_rest), (to, to_rest)] = [(0, source), (1, target)]
            .map(|(side, row)| self.values[side][row * self.axes..][..self.axes].as_chunks::<LANES>());
        let rest: f64 = from_rest.iter().zip(to_rest).map(|(a, b)| (a - b) * (a - b)).sum();
        if from.is_empty() {
            return rest;
        }
        dispatch!(self.vectors, _simd => {
            let mut sums = [0.0; LANES];
            for (from, to) in from.iter().zip(to) {
                (0..LANES).for_each(|lane| sums[lane] += (from[lane] - to[lane]) * (from[lane] - to[lane]));
            }
            rest + sums.iter().sum::<f64>()
        })
    }
}

pub struct Costs<'a> {
    pub squared: bool,
    pub further: Option<&'a FurtherAxes>,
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
            sums.cost += mass * cost;
            sums.gap += mass * (cost + p + q);
            sums.magnitude += mass * (cost + p.abs() + q.abs());
        }
        let total = total as f64;
        Measure { cost: sums.cost / total, gap: sums.gap / total, magnitude: sums.magnitude / total }
    }
}
