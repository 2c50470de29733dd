//! Keeps the daemon's own queries from being steered back to it, or to an overlapping instance.

use std::os::fd::AsFd;

use dnsebpf_common::shared::OWN_PRIORITY;
use nix::sys::socket::{setsockopt, sockopt};

/// Call this before the socket sends anything. It takes CAP_NET_ADMIN, and so does steering.
pub(crate) fn exempt_from_steering(socket: &impl AsFd) {
    let _ = setsockopt(socket, sockopt::Priority, &(OWN_PRIORITY as i32));
}
