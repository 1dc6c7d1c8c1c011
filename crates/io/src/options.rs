//! The options of the readers.

use derive_setters::Setters;

/// The decimal mark of a text table. The other of the two marks may then group digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl std::str::FromStr for Decimal {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(format!("decimal must be \"point\" or \"comma\", not {name:?}")),
        }
    }
}

/// What a file cannot say about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The number of values in a point. A `.bin` file needs it unless it is a KITTI or nuScenes sweep, and so
    /// does an array or a table without a header that may be transposed.
    pub columns: Option<usize>,
    /// The decimal mark of a text table. By default it is detected.
    pub decimal: Option<Decimal>,
}
