//! A warm start from the kernel cache that an earlier instance left.

use std::sync::Arc;

use dnsebpf_common::Reply;
use futures_util::FutureExt;

use super::Caching;
use crate::cache::{Entry, Kind, Question};
use crate::resolve::dependencies::DependencyTracker;
use crate::resolve::{Block, BoxFuture, Handler, Next, Plugin, Request, Response};
use crate::wire::{Answer, ResponseCode};

impl Caching {
    /// Stores `reply` as the answer to `request`, if `block` would have asked the same upstreams for it.
    pub(in crate::resolve) fn inherit(
        &self,
        block: &Block,
        request: &Request,
        reply: &Reply,
    ) -> bool {
        let (query, now) = (request.query(), self.now());
        if reply.expires_ns <= now
            || reply.origin != block.config.origin(query.name().as_wire())
            || !passes_local_directives(block, request)
        {
            return false;
        }
        let answer = Answer::from_parts(reply.flags, reply.counts, reply.body.to_vec());
        let mut entry = Entry::new(
            &answer,
            Kind::of(query, &answer),
            now,
            reply.expires_ns - now,
        );
        entry.keep_ttls = reply.keep_ttls;
        entry.inheritable = true;
        self.store(
            &mut self.cache.lock(),
            request,
            Question::of(query),
            entry,
            now,
        );
        true
    }
}

/// Whether the query would reach `forward` unchanged. Local data, such as a new Service, may have
/// claimed the name since the entry was made.
fn passes_local_directives(block: &Block, request: &Request) -> bool {
    let mut handlers = block.local_directives().to_vec();
    handlers.push(Arc::new(ForwardStub));
    let tracker = DependencyTracker::new(None);
    let request = request.for_miss(Some(tracker.clone()));
    let response = Next::new(&handlers).run(&request).now_or_never();
    response.is_some_and(|response| response.made_by() == Some(Plugin::Forward))
        && tracker.dependencies().aliases.is_empty()
}

/// Stands in for `forward`, and answers at once.
struct ForwardStub;

impl Handler for ForwardStub {
    fn name(&self) -> &'static str {
        Plugin::Forward.name()
    }

    fn handle<'a>(&'a self, _: &'a Request, _: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async { Answer::empty(ResponseCode::NoError).into() })
    }
}
