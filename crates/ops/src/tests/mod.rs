//! Tests that go through every family.

mod bad_input;
mod device;
mod interrupts;
mod summaries;
