use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// "read" or "write".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The content is damaged or ambiguous, or does not fit the format.
    #[error("{}: {message}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// The place, the cause and the remedy.
        message: String,
    },
}

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;

/// The result of a parser, which does not know its file's name.
pub(crate) type Parsed<T> = std::result::Result<T, String>;

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: std::io::Error) -> Self {
        Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn invalid(path: &Path, message: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), message: message.into() }
    }
}

/// A piece of a file, made short and printable for a message.
pub(crate) fn excerpt(text: &str) -> String {
    let mut characters = text.trim().chars();
    let start: String = characters.by_ref().take(40).collect();
    format!("{start:?}{}", if characters.next().is_some() { "…" } else { "" })
}

/// The `count` records of `size` bytes that start at `offset`, checked before anything is allocated.
pub(crate) fn records<'a>(file: &'a [u8], offset: usize, count: u64, size: usize, what: &str) -> Parsed<&'a [u8]> {
    let rest = file.get(offset..).unwrap_or_default();
    let needed = u128::from(count) * size as u128;
    if needed > rest.len() as u128 {
        let whole = rest.len() / size;
        return Err(cut_off(&format!("byte {}", file.len()), whole, count, what));
    }
    Ok(&rest[..needed as usize])
}

pub(crate) fn cut_off(place: &str, found: usize, promised: u64, what: &str) -> String {
    format!(
        "the file ends at {place}, after {found} of the {promised} {what} that its header promises; \
         it is cut off or its header is wrong, so copy or export it again"
    )
}

/// Runs another crate's decoder, whose arithmetic may panic on damaged data, and turns such a panic into an error.
pub(crate) fn catch_panic<T>(decode: impl FnOnce() -> Parsed<T>) -> Parsed<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("its values are out of range".into()))
}
