//! Under `--mode observe`, shows the daemon the queries that it does not get, and their replies.

use core::sync::atomic::Ordering::Relaxed;

use dnsebpf_common::{Workspace, shared};

use crate::maps::{self, OBSERVED};

#[inline(always)]
pub fn is_on() -> bool {
    maps::steering().is_some_and(|steering| steering.observes.load(Relaxed) != 0)
}

/// Sends the daemon a copy of the loaded packet. Nothing waits for it to be read.
#[inline(always)]
pub fn report(workspace: &Workspace) {
    if let Some(steering) = maps::steering()
        && steering.observes.load(Relaxed) != 0
        && OBSERVED.output::<[u8]>(workspace.observation(), 0).is_err()
    {
        shared::add(&steering.unobserved, 1);
    }
}
