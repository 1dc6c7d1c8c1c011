/// Why there is no picture or window.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// No window can be opened.
    #[error("{0}")]
    Window(String),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] polykern_io::Error),
    /// An operation failed.
    #[error(transparent)]
    Operation(#[from] polykern::Error),
}

/// The result of drawing.
pub type Result<T> = std::result::Result<T, Error>;
