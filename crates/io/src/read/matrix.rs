//! What a matrix of numbers without column names may hold, other than rows that start with x, y and z.

use crate::error::Parsed;

/// Up to this many columns, a matrix with few rows is a small cloud with colours, normals and the like.
const USUAL_COLUMNS: usize = 16;
/// Fewer rows than this show no pattern, such as regular steps.
const PATTERN_ROWS: usize = 5;
/// Unix and GPS times are above this, and coordinates on Earth in metres or feet are below it.
const EARLIEST_TIME: f64 = 1e8;

const TUM_POSE: [&str; 8] = ["timestamp", "x", "y", "z", "qx", "qy", "qz", "qw"];
const POSE_MATRIX: [&str; 16] =
    ["r11", "r12", "r13", "x", "r21", "r22", "r23", "y", "r31", "r32", "r33", "z", "r41", "r42", "r43", "r44"];

/// Whether each column is a point, rather than each row. `columns`, the number of values in a point, settles a doubt.
pub(super) fn is_transposed(rows: usize, width: usize, columns: Option<usize>) -> Parsed<bool> {
    let is_wide = width > USUAL_COLUMNS && rows > 0 && (rows <= USUAL_COLUMNS || width / 4 >= rows);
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

pub(super) struct Matrix<'a> {
    pub rows: usize,
    pub width: usize,
    /// The value at a row and a column.
    pub value: &'a dyn Fn(usize, usize) -> f64,
}

impl Matrix<'_> {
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
            (self.rows >= PATTERN_ROWS && self.starts_with_clock_time()).then_some("times")
        } else if self.starts_with_clock_time() || self.starts_with_elapsed_time() {
            Some("times")
        } else {
            self.starts_with_ids(is_integer).then_some("point numbers")
        }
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

    fn starts_with_ids(&self, is_integer: bool) -> bool {
        if self.has_fractions(0) {
            return false;
        }
        let is_long = self.rows >= PATTERN_ROWS;
        let varies = self.rows == 1 || self.steps(0).any(|step| step != 0.0);
        // Coordinates have one precision, so whole numbers before two columns of fractions are something else.
        let differs = (is_integer || is_long) && varies && self.has_fractions(1) && self.has_fractions(2);
        let counts = || {
            self.steps(0).all(|step| step > 0.0) && 2 * self.steps(0).filter(|&step| step == 1.0).count() >= self.rows
        };
        differs || (is_long && counts())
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

    /// A cloud that is sorted by x rises too, but in irregular steps, and its y and z jump about.
    fn starts_with_elapsed_time(&self) -> bool {
        if self.rows < 2 || !self.steps(0).all(|step| step >= 0.0) || !self.has_fractions(0) {
            return false;
        }
        let mut steps: Vec<f64> = self.steps(0).collect();
        steps.sort_unstable_by(f64::total_cmp);
        let median = steps[steps.len() / 2];
        let regular = steps.iter().filter(|&&step| (step - median).abs() < 0.1 * median).count();
        let is_regular = self.rows >= PATTERN_ROWS && 4 * regular >= 3 * steps.len();
        median > 0.0 && (is_regular || self.ends_in_quaternion() || (1..4).all(|at| self.is_smooth(at)))
    }

    /// Whether a value lies much nearer to the one above it than to the column's mean.
    fn is_smooth(&self, at: usize) -> bool {
        let mean = self.column(at).sum::<f64>() / self.rows as f64;
        self.steps(at).map(f64::abs).sum::<f64>()
            <= 0.3 * self.column(at).map(|value| (value - mean).abs()).sum::<f64>()
    }

    fn ends_in_quaternion(&self) -> bool {
        let is_unit = |row| ((4..8).map(|at| (self.value)(row, at).powi(2)).sum::<f64>() - 1.0).abs() < 1e-2;
        self.width == 8 && (0..self.rows).all(is_unit)
    }

    /// Whether a row, read as a matrix with four columns, starts with an orthonormal 3 × 3 block.
    fn has_rotation(&self, row: usize) -> bool {
        let dot = |a: usize, b: usize| -> f64 {
            (0..3).map(|at| (self.value)(row, 4 * a + at) * (self.value)(row, 4 * b + at)).sum()
        };
        (0..3).all(|a| (0..=a).all(|b| (dot(a, b) - f64::from(a == b)).abs() < 1e-2))
    }
}
