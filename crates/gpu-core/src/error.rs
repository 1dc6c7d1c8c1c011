/// The result of a call that uses the GPU.
pub type Result<T> = std::result::Result<T, Error>;

/// What can go wrong between the host and a GPU.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver, a device or NVRTC is missing or unsuitable. The text says what to install.
    #[error("{0}")]
    Unavailable(String),
    /// An array or launch does not fit the call.
    #[error("{0}")]
    Usage(String),
    /// An earlier kernel on the stream has met an index that is out of range.
    #[error("{0}")]
    BadIndex(String),
    /// An earlier kernel on the stream has met a NaN or another value that it cannot take.
    #[error("{0}")]
    BadValue(String),
    /// The device cannot hold an array.
    #[error("the GPU has too little memory for an array of shape {shape:?}; use a smaller input or batch")]
    OutOfMemory {
        /// The shape asked for.
        shape: Vec<usize>,
    },
    /// A caller's [`Allocator`](crate::Allocator) failed.
    #[error(transparent)]
    Allocator(Box<dyn std::error::Error + Send + Sync>),
    /// NVRTC rejected a kernel.
    #[error("NVRTC could not compile {program}:\n{log}")]
    Compile {
        /// The source's name and its options.
        program: String,
        /// The compiler's messages.
        log: String,
    },
    /// A driver call failed.
    #[error("{call} failed with {code}")]
    Driver {
        /// The driver function or the kernel.
        call: &'static str,
        /// The driver's name for the error, and its description.
        code: String,
    },
}
