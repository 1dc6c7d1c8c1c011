//! What a matrix of numbers without column names may hold, other than rows that start with x, y and z.

use std::collections::HashSet;
use std::ops::Range;

use crate::error::Parsed;

/// Up to this many columns, a matrix with few rows may be a small cloud with colours, normals and the like.
const USUAL_COLUMNS: usize = 16;
/// Fewer rows than this show no pattern, such as regular steps.
const PATTERN_ROWS: usize = 5;
/// Unix and GPS times are above this, and coordinates on Earth in metres or feet are below it.
const EARLIEST_TIME: f64 = 1e8;

const TUM_POSE: [&str; 8] = ["timestamp", "x", "y", "z", "qx", "qy", "qz", "qw"];
const POSE_MATRIX: [&str; 16] =
    ["r11", "r12", "r13", "x", "r21", "r22", "r23", "y", "r31", "r32", "r33", "z", "r41", "r42", "r43", "r44"];

pub(super) struct Matrix<'a> {
    pub rows: usize,
    pub width: usize,
    /// The value at a row and a column.
    pub value: &'a dyn Fn(usize, usize) -> f64,
}

impl Matrix<'_> {
    /// Whether each column is a point, rather than each row. `columns`, the number of values in a point, settles a
    /// doubt. `has_names` says that a header names the columns, which a few points side by side would not have.
    pub fn is_transposed(&self, columns: Option<usize>, has_names: bool) -> Parsed<bool> {
        let Self { rows, width, .. } = *self;
        let is_wide = if width > USUAL_COLUMNS {
            rows > 0 && (rows <= USUAL_COLUMNS || width / 4 >= rows)
        } else {
            let has_the_shape = (rows == 3 && width > 3) || (rows > 1 && width >= 8.max(2 * rows));
            let has_attributes =
                || self.has_normals() || (self.is_attribute(3, 0..3) && self.is_attribute(width - 1, 0..3));
            has_the_shape && !has_names && !has_attributes() && self.pose_names().is_none()
        };
        match columns {
            _ if !is_wide => Ok(false),
            Some(columns) if columns == width => Ok(false),
            Some(columns) if columns == rows => Ok(true),
            _ if rows == 1 => Err(format!(
                "there is one row of {width} values, which may be a flattened cloud; reshape it to (N, 3), or give \
                 columns={width} (--columns {width}) if it is one point"
            )),
            _ => Err(format!(
                "there are {rows} rows of {width} values, so the array may be transposed; give columns={rows} \
                 (--columns {rows}) if each column is a point, or columns={width} if each row is"
            )),
        }
    }

    /// The names of the columns and a note for the user, if every row is a pose.
    pub fn pose_names(&self) -> Option<(&'static [&'static str], String)> {
        let (names, layout) = match self.width {
            _ if self.rows == 0 => return None,
            8 if self.starts_with_clock_time() && self.ends_in_quaternion() => (&TUM_POSE[..], "a TUM pose"),
            12 | 16 if (0..self.rows).all(|row| self.has_rotation(row)) => {
                (&POSE_MATRIX[..self.width], "a pose matrix")
            }
            _ => return None,
        };
        Some((names, format!("each row is {layout}, and its translation is read as the point")))
    }

    /// What the first column may hold instead of x, if enough columns follow it to be the coordinates.
    ///
    /// `is_integer` says that the file stores the column as integers, which is evidence even in a few rows.
    pub fn first_column_doubt(&self, is_integer: bool) -> Option<&'static str> {
        if self.width < 3 || self.rows == 0 {
            None
        } else if self.width == 3 {
            // Points along a line count too, but then another axis takes even steps as well.
            let is_line = (1..3).any(|at| self.steps(at).all(|step| Some(step) == self.steps(at).next()));
            if self.rows >= PATTERN_ROWS && self.starts_with_clock_time() {
                Some("times")
            } else {
                (!is_line && self.starts_with_keys(is_integer)).then_some("point numbers")
            }
        } else if self.starts_with_clock_time() || self.starts_with_elapsed_time() {
            Some("times")
        } else {
            (self.starts_with_keys(is_integer) || self.starts_with_labels(is_integer)).then_some("point numbers")
        }
    }

    /// A note for three columns that may be a time, x and y. Nothing tells those from a profile that is sampled evenly
    /// along x, so they are not refused.
    pub fn first_column_note(&self) -> Option<String> {
        let is_clock = || (self.value)(0, 0) >= 0.0 && self.steps(0).all(|step| step > 0.0) && self.has_even_steps(0);
        let is_track = || (1..3).all(|at| self.extent(at..at + 1) > 0.0 && !self.has_even_steps(at));
        (self.width == 3 && self.rows >= PATTERN_ROWS && is_clock() && is_track())
            .then(|| "the first column rises in even steps and is read as x; if it holds times, leave it out".into())
    }

    /// Whether three in four of a column's steps are about equal.
    fn has_even_steps(&self, at: usize) -> bool {
        let median = self.median_step(at);
        4 * self.steps(at).filter(|&step| (step - median).abs() < 0.1 * median.abs()).count() >= 3 * (self.rows - 1)
    }

    fn median_step(&self, at: usize) -> f64 {
        let mut steps: Vec<f64> = self.steps(at).collect();
        *steps.select_nth_unstable_by((self.rows - 1) / 2, f64::total_cmp).1
    }

    fn column(&self, at: usize) -> impl Iterator<Item = f64> + '_ {
        (0..self.rows).map(move |row| (self.value)(row, at))
    }

    fn steps(&self, at: usize) -> impl Iterator<Item = f64> + '_ {
        (1..self.rows).map(move |row| (self.value)(row, at) - (self.value)(row - 1, at))
    }

    fn has_fractions(&self, at: usize) -> bool {
        self.column(at).any(|value| value.fract().abs() > 0.0)
    }

    /// The least and the greatest value of some columns.
    fn bounds(&self, columns: Range<usize>) -> (f64, f64) {
        let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        columns.flat_map(|at| self.column(at)).fold((f64::INFINITY, f64::NEG_INFINITY), widen)
    }

    /// The extent of the widest of some columns.
    fn extent(&self, columns: Range<usize>) -> f64 {
        columns.map(|at| self.bounds(at..at + 1)).map(|(low, high)| high - low).fold(0.0, f64::max)
    }

    fn never_repeats(&self, at: usize) -> bool {
        let mut seen = HashSet::new();
        self.column(at).all(|value| seen.insert(value.to_bits()))
    }

    /// Whether a column is of another kind than the `coordinates`, as an intensity, a colour or a class is.
    fn is_attribute(&self, at: usize, coordinates: Range<usize>) -> bool {
        let ((low, high), (least, greatest)) = (self.bounds(at..at + 1), self.bounds(coordinates.clone()));
        let is_count = !self.has_fractions(at)
            && (coordinates.clone().any(|axis| self.has_fractions(axis)) || self.ends_in_colors(greatest));
        let is_share = low >= 0.0 && high <= 1.0 && greatest.max(-least) > 5.0;
        is_count || is_share || (self.rows >= PATTERN_ROWS && high - low > 4.0 * self.extent(coordinates))
    }

    /// Whether the last three columns are bytes that go well above the `greatest` coordinate.
    fn ends_in_colors(&self, greatest: f64) -> bool {
        let (low, high) = self.bounds(self.width - 3..self.width);
        self.width >= 6 && low >= 0.0 && high <= 255.0 && high > 4.0 * greatest
    }

    /// Whether the first column has a whole number of its own for each row, in a way that x would not.
    fn starts_with_keys(&self, is_integer: bool) -> bool {
        if self.has_fractions(0) || !self.never_repeats(0) {
            return false;
        }
        let (rows, extent) = (self.rows as f64, self.extent(0..1));
        let counts = 2 * self.steps(0).filter(|&step| step == 1.0).count() >= self.rows;
        let precedes_fractions = self.has_fractions(1) && (self.width > 3 || self.has_fractions(2));
        if self.rows < PATTERN_ROWS {
            return self.rows > 2 && counts && is_integer && precedes_fractions;
        }
        // Among this many whole coordinates, two would be equal 999 times in 1,000.
        let is_crowded = rows * rows > 14.0 * extent && self.steps(0).any(|step| step < 0.0);
        let stands_out = self.width > 3 && (extent < rows || extent > 20.0 * self.extent(1..4));
        counts || precedes_fractions || is_crowded || stands_out
    }

    /// Coordinates have one precision, so whole numbers before two columns of fractions are something else.
    fn starts_with_labels(&self, is_integer: bool) -> bool {
        let varies = self.rows == 1 || self.steps(0).any(|step| step != 0.0);
        let is_whole = (is_integer || self.rows >= PATTERN_ROWS) && !self.has_fractions(0);
        is_whole && varies && self.has_fractions(1) && self.has_fractions(2)
    }

    fn starts_with_clock_time(&self) -> bool {
        let is_late = |row| {
            let time = (self.value)(row, 0);
            time >= EARLIEST_TIME
                && (1..self.width.min(4))
                    .all(|at| (self.value)(row, at).abs() < time / 20.0 || (self.value)(row, at).is_nan())
        };
        (0..self.rows).all(is_late)
    }

    /// A cloud that is sorted by x rises too. Its steps are irregular, its y and z jump about, and either some x is
    /// negative or its fourth column is no coordinate.
    fn starts_with_elapsed_time(&self) -> bool {
        if self.rows < 2 || !self.steps(0).all(|step| step >= 0.0) {
            return false;
        }
        let median = self.median_step(0);
        let is_regular = self.rows >= PATTERN_ROWS && self.has_even_steps(0);
        let is_path = || is_regular || self.ends_in_quaternion() || (1..4).all(|at| self.is_smooth(at));
        let precedes_coordinates = || {
            let (low, high) = self.bounds(0..4);
            let is_normalized = low >= 0.0 && high <= 1.0;
            let is_grid = median == 0.0 && (self.extent(0..1) == 0.0 || !self.never_repeats(1));
            let has_attribute = self.has_normals() || self.is_attribute(3, 1..3);
            self.rows >= PATTERN_ROWS && (self.value)(0, 0) >= 0.0 && !(is_normalized || is_grid || has_attribute)
        };
        self.has_fractions(0) && ((median > 0.0 && is_path()) || precedes_coordinates())
    }

    /// Whether a value lies much nearer to the one above it than to the column's mean.
    fn is_smooth(&self, at: usize) -> bool {
        let mean = self.column(at).sum::<f64>() / self.rows as f64;
        self.steps(at).map(f64::abs).sum::<f64>()
            <= 0.3 * self.column(at).map(|value| (value - mean).abs()).sum::<f64>()
    }

    fn ends_in_quaternion(&self) -> bool {
        self.width == 8 && self.has_unit_vectors(4..8)
    }

    fn has_normals(&self) -> bool {
        self.width >= 6 && self.has_unit_vectors(3..6)
    }

    fn has_unit_vectors(&self, columns: Range<usize>) -> bool {
        let square = |row| columns.clone().map(|at| (self.value)(row, at).powi(2)).sum::<f64>();
        (0..self.rows).all(|row| (square(row) - 1.0).abs() < 1e-2)
    }

    /// Whether a row, read as a matrix with four columns, starts with an orthonormal 3 × 3 block.
    fn has_rotation(&self, row: usize) -> bool {
        let dot = |a: usize, b: usize| -> f64 {
            (0..3).map(|at| (self.value)(row, 4 * a + at) * (self.value)(row, 4 * b + at)).sum()
        };
        (0..3).all(|a| (0..=a).all(|b| (dot(a, b) - f64::from(a == b)).abs() < 1e-2))
    }
}
