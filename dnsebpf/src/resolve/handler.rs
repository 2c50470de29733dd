//! What a directive implements.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;
pub use futures_util::future::BoxFuture;

use super::forward::Forwarder;
use super::{Plugin, Request, Response};
use crate::wire::{Answer, Query};

/// One directive of one server block.
///
/// A reload keeps the handlers of an unchanged block and drops the others, so a handler's
/// background tasks must end when it is dropped.
pub trait Handler: Send + Sync + 'static {
    /// The directive's name, which is also the `plugin` label of the responses that it makes.
    fn name(&self) -> &'static str;

    /// Answers, or passes the request on with `next.run(request)`. It must not block.
    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response>;

    /// False until the directive has the data that it answers from.
    fn is_ready(&self) -> bool {
        true
    }

    /// For a directive ahead of the cache: describes what `handle` does to a reply, so that the
    /// kernel can do the same to its hits.
    fn shape_replies(&self, _shape: &mut ReplyShape) {}

    /// For a directive ahead of the cache: whether it may do something to this answer that the
    /// kernel cannot. Such an answer stays out of the kernel.
    fn must_see(&self, _query: &Query, _answer: &Answer) -> bool {
        false
    }

    #[doc(hidden)]
    fn as_forwarder(&self) -> Option<&Forwarder> {
        None
    }
}

/// `Box::pin` for the large futures that every miss has. That would build one on the stack and copy all
/// of it, in case the allocation fails. This allocates first, so only the arguments are written.
#[inline(always)]
pub(crate) fn pin_in_place<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

/// How a block's replies differ from its cached answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyShape {
    /// Lowers the size that an EDNS client advertises, for kernel and userspace replies alike.
    pub udp_size_cap: u16,
    /// Whether kernel hits start their address records at a random one.
    pub rotate: bool,
}

impl Default for ReplyShape {
    fn default() -> Self {
        Self {
            udp_size_cap: u16::MAX,
            rotate: false,
        }
    }
}

/// The rest of a chain. It may be run any number of times.
#[derive(Clone, Copy)]
pub struct Next<'a>(&'a [Arc<dyn Handler>]);

impl<'a> Next<'a> {
    pub fn new(handlers: &'a [Arc<dyn Handler>]) -> Self {
        Self(handlers)
    }

    /// The names of the directives that are left.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|handler| handler.name())
    }

    pub(super) fn forwarders(self) -> impl Iterator<Item = &'a Forwarder> {
        self.0.iter().filter_map(|handler| handler.as_forwarder())
    }

    pub(super) fn starts_with(self, plugin: Plugin) -> bool {
        self.names().next().and_then(Plugin::from_label) == Some(plugin)
    }

    /// A directive that panics fails this one query, with SERVFAIL.
    pub(super) async fn run_catching_panics(self, request: &Request) -> Response {
        let outcome = AssertUnwindSafe(self.run(request)).catch_unwind().await;
        outcome.unwrap_or_else(|_| Response::failure("a directive panicked"))
    }

    /// Runs the rest of the chain, unless the directive has its own `response`.
    pub fn unless(
        self,
        response: Option<Response>,
        request: &'a Request,
    ) -> BoxFuture<'a, Response> {
        match response {
            Some(response) => Box::pin(std::future::ready(response)),
            None => Box::pin(self.run(request)),
        }
    }

    /// A chain that ends with no answer gives SERVFAIL.
    pub async fn run(self, request: &Request) -> Response {
        let Some((handler, rest)) = self.0.split_first() else {
            return Response::failure("no directive answered");
        };
        let mut response = handler.handle(request, Next(rest)).await;
        if response.plugin.is_empty() {
            response.plugin = handler.name();
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Client;
    use crate::wire::{Name, RecordType, ResponseCode};

    struct Broken;

    impl Handler for Broken {
        fn name(&self) -> &'static str {
            "broken"
        }

        fn handle<'a>(&'a self, _: &'a Request, _: Next<'a>) -> BoxFuture<'a, Response> {
            Box::pin(async { panic!("a bug") })
        }
    }

    #[test]
    fn a_panicking_directive_gives_servfail() {
        let query = Query::new(Name::root(), RecordType::A);
        let request = Request::new(query, Client::DAEMON, Arc::default());
        let handlers: [Arc<dyn Handler>; 1] = [Arc::new(Broken)];
        let response = Next::new(&handlers)
            .run_catching_panics(&request)
            .now_or_never()
            .unwrap();
        assert_eq!(response.answer.rcode, ResponseCode::ServFail);
        assert!(response.error.is_some());
    }
}
