//! The CNIs' devices that need Debian's Linux 6.12. `cargo xtask test` runs these only in that guest.

mod netkit;
mod open_vswitch;
mod tunnels;
