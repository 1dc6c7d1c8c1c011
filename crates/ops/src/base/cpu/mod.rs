//! The CPU's threads and vector instructions, and stopping a long call.

mod crew;
mod interrupt;
mod memory;
mod product;
mod shared;
mod sort;
mod threads;
mod vectors;

pub(crate) use crew::{Crew, with_crew};
pub(crate) use interrupt::Progress;
pub use interrupt::{checkpoint, interruptible};
#[doc(hidden)]
pub use memory::check_memory;
pub(crate) use memory::{CACHE_LINE, collect, filled, prefetch, prefetch_far, reserve, shaped, zeros};
pub(crate) use product::{add_product, product};
pub(crate) use shared::SharedSlice;
pub(crate) use sort::sort;
#[doc(hidden)]
pub use threads::suggest_threads;
pub(crate) use threads::{for_each, in_pool, map, parts};
pub use threads::{set_threads, threads};
pub(crate) use vectors::dispatch;
pub use vectors::instruction_set;
#[cfg(test)]
pub(crate) use vectors::levels;
