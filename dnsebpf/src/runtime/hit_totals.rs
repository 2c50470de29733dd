//! Adds the kernel's counts of hits to the metrics.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::dataplane::{Dataplane, HitCounts};
use crate::observe::HitLabel;
use crate::resolve::Routing;

/// The kernel's running totals, as of the last time that they were added to the metrics.
#[derive(Default)]
pub(super) struct HitTotals(HashMap<(u32, IpAddr), HitCounts>);

impl HitTotals {
    /// Counts the hits since the last call, each under its route in `routing`. Totals that have no
    /// route any more are removed, here and from the kernel's table, which has room for only so many.
    pub fn count_new(&mut self, dataplane: &Dataplane, routing: &Routing) {
        let mut unrouted = HashSet::new();
        for total in dataplane.hit_counts() {
            let (key, label) = ((total.label, total.address), HitLabel::unpack(total.label));
            let Some((view, route)) = routing.route_of_hit(total.address, label) else {
                self.0.remove(&key);
                unrouted.insert(key);
                continue;
            };
            let new = match self.0.insert(key, total.clone()) {
                Some(before) => since(&before, total),
                None => total,
            };
            if new.hits > 0 {
                view.count_kernel_hits(route, label, &new);
            }
        }
        if !unrouted.is_empty() {
            dataplane.remove_hit_counts(&unrouted);
        }
    }
}

fn since(before: &HitCounts, now: HitCounts) -> HitCounts {
    let buckets =
        |now: &[u64], before: &[u64]| std::array::from_fn(|at| now[at].saturating_sub(before[at]));
    HitCounts {
        hits: now.hits.saturating_sub(before.hits),
        request_bytes: now.request_bytes.saturating_sub(before.request_bytes),
        response_bytes: now.response_bytes.saturating_sub(before.response_bytes),
        request_buckets: buckets(&now.request_buckets, &before.request_buckets),
        response_buckets: buckets(&now.response_buckets, &before.response_buckets),
        ..now
    }
}
