//! The CPU's threads and vector instructions.

mod free;
mod memory;
mod threads;
mod vectors;

#[doc(hidden)]
pub use memory::afford;
pub(crate) use memory::{prefetch, prefetch_far, reserve, shaped, zeros};
pub(crate) use threads::{for_each, in_pool, map};
pub use threads::{set_threads, threads};
pub use vectors::instruction_set;
#[cfg(test)]
pub(crate) use vectors::levels;
