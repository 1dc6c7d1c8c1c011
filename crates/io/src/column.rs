//! A column of numbers in the type that its file gave it.

/// The type of a [`Column`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Scalar {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

/// Runs `$body` with `$T` as the Rust type of `$scalar`.
macro_rules! with_type {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_type!($scalar, $T => $body; I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    ($scalar:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $scalar {
            $(Scalar::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

impl Scalar {
    const ALL: [Self; 10] =
        [Self::I8, Self::U8, Self::I16, Self::U16, Self::I32, Self::U32, Self::I64, Self::U64, Self::F32, Self::F64];

    /// The size of one value in bytes.
    pub fn size(self) -> usize {
        with_type!(self, T => size_of::<T>())
    }

    /// NumPy's letter for the kind of number: `i`, `u` or `f`.
    pub fn kind(self) -> char {
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => 'i',
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 'u',
            Self::F32 | Self::F64 => 'f',
        }
    }

    /// The type with this [`kind`](Self::kind) and [`size`](Self::size), if there is one.
    pub fn from_kind(kind: char, size: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|scalar| scalar.kind() == kind && scalar.size() == size)
    }

    /// Whether `f32` holds every value of this type.
    pub(crate) fn fits_f32(self) -> bool {
        self == Self::F32 || self.size() <= 2
    }
}

/// Numbers of one type, stored without loss.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    scalar: Scalar,
    bytes: Vec<u8>,
}

// One body serves ten types, so for one of them a cast does nothing.
#[allow(clippy::unnecessary_cast)]
impl Column {
    /// Casts `values` to `scalar`.
    pub fn new(scalar: Scalar, values: impl IntoIterator<Item = f64>) -> Self {
        let mut column = Self { scalar, bytes: Vec::new() };
        column.extend(values);
        column
    }

    pub(crate) fn extend(&mut self, values: impl IntoIterator<Item = f64>) {
        with_type!(self.scalar, T => self.bytes.extend(values.into_iter().flat_map(|value| (value as T).to_le_bytes())));
    }

    /// Takes little-endian values. Returns `None` if `bytes` ends inside a value.
    pub fn from_bytes(scalar: Scalar, bytes: Vec<u8>) -> Option<Self> {
        bytes.len().is_multiple_of(scalar.size()).then_some(Self { scalar, bytes })
    }

    /// Copies the field at `offset` out of each record of `stride` bytes.
    pub(crate) fn from_records(scalar: Scalar, records: &[u8], stride: usize, offset: usize, big_endian: bool) -> Self {
        let size = scalar.size();
        let mut bytes = Vec::with_capacity(records.len() / stride * size);
        for record in records.chunks_exact(stride) {
            with_type!(scalar, T => bytes.extend_from_slice(&record[offset..offset + size_of::<T>()]));
        }
        if big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Self { scalar, bytes }
    }

    /// Appends a value spelled in text. Returns false if this type cannot hold it.
    pub(crate) fn push_text(&mut self, text: &str) -> bool {
        with_type!(self.scalar, T => {
            // Exporters write "255.0" for an integer, and decimal commas in some locales.
            let value = text.parse::<T>().ok().or_else(|| {
                let number = crate::text::number(text)?;
                (self.scalar.kind() == 'f' || number as T as f64 == number).then_some(number as T)
            });
            value.map(|value| self.bytes.extend(value.to_le_bytes())).is_some()
        })
    }

    /// The type of the values.
    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    /// The values, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.scalar.size()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The values as `f64`, which rounds only 64-bit integers beyond 2⁵³.
    pub fn iter(&self) -> impl Iterator<Item = f64> + '_ {
        (0..self.len()).map(|row| self.value(row))
    }

    pub(crate) fn raw(&self, row: usize) -> &[u8] {
        let size = self.scalar.size();
        &self.bytes[row * size..][..size]
    }

    pub(crate) fn value(&self, row: usize) -> f64 {
        with_type!(self.scalar, T => T::from_le_bytes(self.bytes.as_chunks().0[row]) as f64)
    }

    /// The shortest text that reads back as the same value.
    pub(crate) fn text(&self, row: usize) -> String {
        with_type!(self.scalar, T => format!("{:?}", T::from_le_bytes(self.bytes.as_chunks().0[row])))
    }

    pub(crate) fn select(&self, rows: &[usize]) -> Self {
        Self { scalar: self.scalar, bytes: rows.iter().flat_map(|&row| self.raw(row)).copied().collect() }
    }

    /// Whether every value is a whole number from 0 to 255, and some are above 1.
    pub(crate) fn looks_like_color(&self) -> bool {
        self.iter().all(|value| value == f64::from(value as u8)) && self.iter().any(|value| value > 1.0)
    }
}
