//! Orders that put nearby points together: kd buckets on the CPU, and a Hilbert curve on the GPU.

pub(crate) mod cuda;
mod kd;
#[cfg(test)]
mod tests;

pub(crate) use kd::{Bounds, kd_buckets, kd_order, range};
