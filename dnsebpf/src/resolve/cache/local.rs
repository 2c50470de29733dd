//! Answers from this node's own data, where no `cache` covers them.
//!
//! They are kept so that the kernel can give them. That changes nothing that a client sees: the
//! TTLs stay fixed, and a change to the data drops the entry.

use super::Caching;
use crate::cache::{Entry, FALLBACK_TTL, Kind, Question, SECOND};
use crate::resolve::dependencies::DependencyTracker;
use crate::resolve::{Next, Plugin, Request, Response};

impl Caching {
    /// `invalidations` is the cache's count of them at the time of the miss.
    pub(super) async fn resolve_local(
        &self,
        request: &Request,
        next: Next<'_>,
        invalidations: u64,
    ) -> Response {
        let tracker = DependencyTracker::new(request.tracker.clone());
        let mut tracked = request.clone();
        tracked.tracker = Some(tracker.clone());
        let response = next.run(&tracked).await;

        let dependencies = tracker.take();
        let answer = &response.answer;
        let source = response.made_by().and_then(Plugin::source);
        // Should the daemon die, the kernel goes on giving the answer for no longer than its TTL.
        let lifetime_ns = u64::from(answer.min_ttl().unwrap_or(FALLBACK_TTL)) * SECOND;
        if let Some(source) = source
            && !(dependencies.client || dependencies.remote || answer.is_truncated())
            && response.is_definite()
            && answer.options.is_empty()
            && lifetime_ns > 0
        {
            let now = self.now();
            let mut entry = Entry::new(answer, Kind::of(request.query(), answer), now, lifetime_ns);
            entry.source = source;
            entry.keep_ttls = true;
            entry.aliases = dependencies.aliases.into();
            let mut state = self.cache.lock();
            if state.invalidations == invalidations {
                self.store(
                    &mut state,
                    request,
                    Question::of(request.query()),
                    entry,
                    now,
                );
            }
        }
        response
    }
}
