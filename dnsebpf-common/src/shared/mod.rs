//! The map values that the daemon and the programs use at the same time, built from atomics.
//!
//! Each type has the layout of the plain type that it is named after, and any bytes are a valid
//! value of it. So a BPF map's memory can be borrowed as one, always through `&` and never `&mut`.
//!
//! Both sides use only loads and stores. The programs use only relaxed ones, which are ordinary
//! instructions, because BPF on Linux 5.15 has no others. Where a program needs two loads in order
//! on arm64, it makes the address of the second depend on the value of the first.

mod control;
mod counters;
mod table;

pub use control::{SharedAddress, SharedControl, SharedInterface, SharedSteered};
pub use counters::{SharedHitTotals, add};
pub use table::{SharedBucket, SharedPage, SharedTableWriter, entries};
