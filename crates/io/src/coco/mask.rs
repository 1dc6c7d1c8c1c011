//! COCO's run-length masks.

use serde_json::Value;

use super::{number, numbers, shown};
use crate::error::Parsed;

/// A binary mask, stored as runs of pixels down the columns of its image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunLengthMask {
    width: usize,
    height: usize,
    /// Where each run ends. The first is of background, and the kinds alternate.
    ends: Vec<usize>,
}

impl RunLengthMask {
    /// The width and the height in pixels.
    pub fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    /// Whether the pixel in column `x` and row `y` belongs to the object.
    pub fn contains(&self, x: usize, y: usize) -> bool {
        let run = || self.ends.partition_point(|&end| end <= x * self.height + y);
        x < self.width && y < self.height && Some(run()).is_some_and(|run| run % 2 == 1 && run < self.ends.len())
    }

    /// The number of the object's pixels.
    pub fn area(&self) -> usize {
        self.runs().map(|[start, end]| end - start).sum()
    }

    /// The box around the object's pixels as x₁, y₁, x₂, y₂, if it has any.
    pub fn bounds(&self) -> Option<[f64; 4]> {
        let of_run = |[start, end]: [usize; 2]| {
            let (left, right) = (start / self.height, (end - 1) / self.height);
            let (top, bottom) =
                if left == right { (start % self.height, (end - 1) % self.height + 1) } else { (0, self.height) };
            [left, top, right + 1, bottom].map(|edge| edge as f64)
        };
        self.runs().map(of_run).reduce(super::around)
    }

    /// Where each of the object's runs starts and ends.
    fn runs(&self) -> impl Iterator<Item = [usize; 2]> {
        self.ends.as_chunks().0.iter().copied().filter(|[start, end]| start < end)
    }

    /// Reads `{"size": [height, width], "counts": ...}`. Without a size it has that of its image.
    pub(super) fn parse(mask: &Value, [width, height]: [f64; 2]) -> Parsed<Self> {
        let sides = match &mask["size"] {
            Value::Null => Some(vec![height, width]),
            size => numbers(size),
        };
        let whole = |number: f64| crate::surface::row(number).map(|whole| whole as usize);
        let Some(&[Some(height), Some(width)]) =
            sides.map(|sides| Vec::from_iter(sides.into_iter().map(whole))).as_deref()
        else {
            return Err(format!("has a mask whose \"size\" is {}, not [height, width]", shown(&mask["size"])));
        };
        let lengths = match &mask["counts"] {
            Value::Null => return Err("has a mask with no \"counts\"".into()),
            Value::String(text) => unpack(text),
            counts => counts.as_array().and_then(|counts| counts.iter().map(|count| whole(number(count)?)).collect()),
        };
        let mut ends: Vec<usize> = lengths.ok_or_else(|| {
            format!(
                "has a mask whose \"counts\" are {}, not run lengths; give a list of whole numbers, or the string of \
                 pycocotools.mask.encode after .decode()",
                shown(&mask["counts"])
            )
        })?;
        (1..ends.len()).for_each(|at| ends[at] = ends[at].saturating_add(ends[at - 1]));
        match ends.last() {
            Some(&pixels) if pixels > width.saturating_mul(height) => Err(format!(
                "has a mask whose \"counts\" add up to {pixels}, more than its \"size\" of {height} × {width}"
            )),
            _ => Ok(Self { width, height, ends }),
        }
    }
}

/// Each character holds five bits of a signed number, lowest first, and a sixth that says whether more follow. From the
/// fourth on, a number is the difference from the run before last.
fn unpack(text: &str) -> Option<Vec<usize>> {
    let (mut lengths, mut value, mut shift) = (Vec::<usize>::new(), 0_i64, 0);
    for byte in text.bytes() {
        let bits = byte.checked_sub(b'0').filter(|&bits| bits < 64 && shift < 40)?;
        value |= i64::from(bits & 31) << shift;
        shift += 5;
        if bits & 32 == 0 {
            let signed = value << (64 - shift) >> (64 - shift);
            let base = if lengths.len() > 2 { lengths[lengths.len() - 2] } else { 0 };
            lengths.push(base.checked_add_signed(signed.try_into().ok()?)?);
            (value, shift) = (0, 0);
        }
    }
    (shift == 0).then_some(lengths)
}
