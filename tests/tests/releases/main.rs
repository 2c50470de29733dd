//! Today's binary against the binary of every release in `RELEASES`.
//!
//! What must be kept is never listed here. It is read from the release's binary, and today's must
//! offer at least as much.

#[allow(dead_code, reason = "the kubernetes suite uses the rest")]
#[path = "../kubernetes/cluster.rs"]
mod cluster;
mod command_line;
mod compare;
mod corefile;
mod help;
mod json;
mod metrics;
mod stored_state;
mod uninstall;
mod upgrade;
