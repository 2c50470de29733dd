//! Adds the kernel's counts of hits to the metrics.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::dataplane::HitCounts;
use crate::observe::HitLabel;
use crate::resolve::Routing;

/// The kernel's running totals, as of the last time that they were added to the metrics.
#[derive(Default)]
pub(super) struct HitTotals(HashMap<(u32, IpAddr), HitCounts>);

impl HitTotals {
    /// Counts the hits since the last call, each under its route in `routing`.
    pub fn count_new(&mut self, totals: Vec<HitCounts>, routing: &Routing) {
        for total in totals {
            let new = match self.0.insert((total.label, total.address), total.clone()) {
                Some(before) => since(&before, total),
                None => total,
            };
            let label = HitLabel::unpack(new.label);
            if new.hits > 0
                && let Some((view, route)) = routing.route_of_hit(new.address, label)
            {
                view.count_kernel_hits(route, label, &new);
            }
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
