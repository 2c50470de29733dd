//! Sorts a `forward` line's upstreams into ranks for one query, and leaves out those not worth asking.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::Forwarder;
use super::metrics::METRICS;
use super::rank::Rank;
use super::target::Target;
use crate::config::Policy;
use crate::resolve::request::Purpose;

impl Forwarder {
    /// Upstreams that loop are not asked, nor are those that are down unless all of their kind are.
    pub(super) fn ranks(&self, purpose: Purpose, now: Instant) -> Vec<Rank<'_>> {
        let mut ranks = Vec::with_capacity(1 + self.backups.len());
        for (targets, is_backup) in [(&self.primaries, false), (&self.backups, true)] {
            let is_up = |target: &Target| !target.upstream.health.is_down();
            let mut usable = targets.iter().filter(|it| !it.is_looping()).peekable();
            let mut asks_any = usable.peek().is_some() && !usable.any(|target| is_up(target));
            if asks_any && !is_backup {
                METRICS.all_down.inc();
                asks_any = !self.options.failfast_all_unhealthy_upstreams;
            }
            let are_equal = !is_backup && self.options.policy != Policy::Sequential;
            for members in targets.chunk_by(|a, b| are_equal || a.is_replica_of(b)) {
                let mut to_ask: SmallVec<[_; 8]> = (members.iter())
                    .filter(|target| !target.is_looping() && (asks_any || is_up(target)))
                    .collect();
                if are_equal {
                    self.order.apply(&mut to_ask);
                }
                ranks.push(Rank::new(
                    members,
                    &to_ask,
                    is_backup,
                    self.added.read_timeout(),
                    now,
                ));
            }
        }
        // An upstream that stands in may be outside the cluster.
        if purpose == Purpose::Guess {
            ranks.truncate(1);
        }
        ranks
    }

    pub(super) fn why_none_is_asked(&self) -> &'static str {
        if self.all_targets().next().is_none() {
            "there is no upstream"
        } else if self.all_targets().all(|target| target.is_looping()) {
            "every upstream loops back to us"
        } else {
            "no healthy upstream"
        }
    }
}
