/// The result of an operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation gave no result. The text names the argument, its value and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, option or coordinate is wrong.
    #[error("{0}")]
    Value(String),
    /// An index is out of range.
    #[error("{0}")]
    Index(String),
    /// The host cannot hold a result or a temporary array.
    #[error("{0}")]
    Memory(String),
    /// The caller asked the operation to stop.
    #[error("the operation was interrupted")]
    Interrupted,
    /// The GPU, its driver or its compiler failed or is missing.
    #[error(transparent)]
    Gpu(polykern_gpu::Error),
}

impl From<polykern_gpu::Error> for Error {
    fn from(error: polykern_gpu::Error) -> Self {
        match error {
            polykern_gpu::Error::BadIndex(message) => Self::Index(message),
            polykern_gpu::Error::BadValue(message) => Self::Value(message),
            other => Self::Gpu(other),
        }
    }
}

/// Returns [`Error::Value`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Value(format!($($message)+)));
        }
    }};
}
pub(crate) use ensure;
