//! What clients see while the daemon is starting, frozen or dead. These tests also run on older kernels.

mod frozen;
mod killed;
mod starting;
