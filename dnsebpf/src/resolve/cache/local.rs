//! Answers from this node's own data, where no `cache` covers them.
//!
//! They are kept so that the kernel can give them. That changes nothing that a client sees: the
//! TTLs stay fixed, and a change to the data drops the entry.

use super::miss::is_definite;
use super::{Caching, now_ns};
use crate::cache::{Entry, FALLBACK_TTL, Kind, SECOND, Source};
use crate::resolve::trail::Trail;
use crate::resolve::{Next, Request, Response};

impl Caching {
    /// `invalidations` is the count at the time of the miss.
    pub(super) async fn resolve_local(
        &self,
        request: &Request,
        next: Next<'_>,
        invalidations: u64,
    ) -> Response {
        let trail = Trail::within(request.trail.clone());
        let mut traced = request.clone();
        traced.trail = Some(trail.clone());
        let response = next.run(&traced).await;

        let needs = std::mem::take(&mut *trail.dependencies());
        let answer = &response.answer;
        let source = Source::ALL
            .into_iter()
            .find(|source| source.name() == response.plugin);
        // Should the daemon die, the kernel goes on giving the answer for no longer than its TTL.
        let lifetime_ns = u64::from(answer.min_ttl().unwrap_or(FALLBACK_TTL)) * SECOND;
        if let Some(source) = source
            && !(needs.client || needs.remote || answer.is_truncated())
            && is_definite(&response)
            && answer.options.is_empty()
            && lifetime_ns > 0
        {
            let now = now_ns();
            let mut entry = Entry::new(answer, Kind::of(request.query(), answer), now, lifetime_ns);
            entry.source = source;
            entry.keep_ttls = true;
            entry.aliases = needs.aliases.into();
            let mut state = self.cache.lock();
            if state.invalidations == invalidations {
                self.keep(&mut state, request, entry, now);
            }
        }
        response
    }
}
