//! The kinds of argument in the table of calls, and a good value of each.

use ndarray::{ArrayD, Dimension, IxDyn};
use rand::Rng;

use crate::base::testing::rng;

/// The length of each named axis. `B` is always the batch.
#[derive(Clone, Copy, Debug)]
pub struct Axes([usize; 8]);

const NAMES: &str = "BNMDCKHW";
pub const USUAL: Axes = Axes([2, 6, 5, 3, 4, 2, 7, 9]);
/// The side of the sparse calls' grid.
pub const GRID: usize = 4;
/// An array with an axis beyond this is a broadcast.
const LONGEST: usize = 1 << 20;

impl Axes {
    pub fn with(mut self, axis: char, length: usize) -> Self {
        self.0[NAMES.find(axis).unwrap()] = length;
        self
    }

    /// A digit is its own length.
    pub fn length(&self, axis: char) -> usize {
        NAMES.find(axis).map_or_else(|| axis.to_digit(10).unwrap() as usize, |at| self.0[at])
    }

    pub fn shape(&self, axes: &str) -> Vec<usize> {
        axes.chars().map(|axis| self.length(axis)).collect()
    }
}

/// An argument, with its axes as letters.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// Coordinates, in which NaN is an error.
    Points(&'static str),
    /// The same as xyxy.
    Boxes(&'static str),
    /// Features and gradients, in which NaN is data.
    Values(&'static str),
    /// The Dice loss's targets, from 0 to 1, in which NaN is data too.
    Fractions(&'static str),
    /// Costs, in which NaN and −∞ are errors.
    Costs(&'static str),
    /// Weights, which are finite and not negative.
    Weights(&'static str),
    /// They name a place along the second axis.
    Indices(&'static str, char),
    /// What a forward call left for its gradient, which is never checked but must do no harm.
    Trace(&'static str),
    /// `[N, 3]`: distinct rows of (batch, y, x).
    Sites,
    Lengths(char),
    Offsets(char),
    Count(char),
    Number(f64),
}

/// Numbers of any type, and the shape that they are broadcast to.
#[derive(Clone, Debug)]
pub struct Value {
    pub numbers: ArrayD<f64>,
    pub shape: Vec<usize>,
}

impl From<ArrayD<f64>> for Value {
    fn from(numbers: ArrayD<f64>) -> Self {
        Self { shape: numbers.shape().to_vec(), numbers }
    }
}

impl Argument {
    pub fn axes(self) -> &'static str {
        match self {
            Self::Points(axes)
            | Self::Boxes(axes)
            | Self::Values(axes)
            | Self::Fractions(axes)
            | Self::Costs(axes)
            | Self::Weights(axes)
            | Self::Indices(axes, _)
            | Self::Trace(axes) => axes,
            Self::Sites => "N3",
            Self::Lengths(_) | Self::Offsets(_) => "B",
            Self::Count(_) | Self::Number(_) => "",
        }
    }

    /// Whether it is an array of any layout, and not a slice or a number.
    pub fn is_array(self) -> bool {
        !matches!(self, Self::Lengths(_) | Self::Offsets(_) | Self::Count(_) | Self::Number(_))
    }

    /// The named axes on which it depends.
    pub fn named_axes(self) -> impl Iterator<Item = char> {
        let counted = if let Self::Count(axis) = self { Some(axis) } else { None };
        self.axes().chars().chain(counted).filter(char::is_ascii_alphabetic)
    }

    pub fn make(self, axes: Axes, seed: u64) -> Value {
        let (mut shape, mut rng) = (axes.shape(self.axes()), rng(seed));
        if let Self::Offsets(_) = self {
            shape[0] += 1;
        }
        let stored = Vec::from_iter(shape.iter().map(|&length| if length > LONGEST { 1 } else { length }));
        let mut place = 0;
        let numbers = ArrayD::from_shape_fn(stored, |at: IxDyn| {
            let (at, random) = (at.slice(), f64::from(rng.random_range(1..128)) / 16.0);
            place += 1;
            match self {
                Self::Points(_) | Self::Values(_) | Self::Costs(_) | Self::Weights(_) => random,
                Self::Fractions(_) => random / 8.0,
                Self::Boxes(_) => random / 2.0 + (at[at.len() - 1] / 2 * 5) as f64,
                Self::Indices(_, axis) => {
                    ((place - 1) * 4_usize).checked_rem(axes.length(axis)).map_or(-1.0, |at| at as f64)
                }
                Self::Trace(_) => 1.0,
                Self::Sites => [0, at[0] / GRID, at[0] % GRID][at[1]] as f64,
                Self::Lengths(axis) => axes.length(axis).saturating_sub(at[0] % 2) as f64,
                Self::Offsets(axis) => (axes.length(axis) as f64 * at[0] as f64 / (shape[0] - 1).max(1) as f64).floor(),
                Self::Count(axis) => axes.length(axis) as f64,
                Self::Number(number) => number,
            }
        });
        Value { numbers, shape }
    }
}
