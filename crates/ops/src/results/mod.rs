//! What all families' results can do: come back from a GPU whole, and describe themselves in a line.

mod download;
mod summary;
#[cfg(test)]
mod tests;
