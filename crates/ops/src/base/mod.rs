//! What the families of operations share. Nothing here knows a family.

pub mod batch;
pub mod boxes;
pub mod compiled;
pub mod cpu;
pub mod error;
pub mod gpu;
pub mod results;
pub mod scalar;
pub mod sort;
pub mod spatial;
#[cfg(test)]
pub mod testing;
