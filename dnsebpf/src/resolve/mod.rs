//! Turns a query into an answer.
//!
//! Each configuration is built into one immutable [`Routing`]. That has a [`View`] for each address
//! that is listened on, and a view has a [`Route`] for each zone, which leads to a [`Block`]. A block
//! is a chain of [`Handler`]s, one for each directive, in CoreDNS's order. A [`Request`] passes down
//! the chain until a handler returns a [`Response`].
//!
//! The cache's clock and the sockets to upstreams are given to the resolver, so tests can run all of
//! it in simulated time.

// The chain, and what holds it.
mod admission;
mod block;
mod carry_over;
mod configured_names;
mod context;
mod coverage;
mod dependencies;
mod directives;
mod handler;
pub(crate) mod network;
mod plugin;
mod prefetch;
mod probe;
pub(crate) mod read_ahead;
mod records;
mod refuse;
mod request;
mod response;
mod routing;
mod routing_builder;
mod tap_reply;
mod tracer;
mod view;
mod zone_ids;

// The directives.
mod bufsize;
mod cache;
mod chaos;
mod dns64;
pub mod forward;
mod hosts;
pub mod kubernetes;
mod loadbalance;
mod nsid;
mod rewrite;
mod template;
mod whoami;

pub use block::Block;
pub use cache::SharedCache;
pub(crate) use cache::Walk;
pub(crate) use carry_over::CarryOver;
pub use context::{Context, Invalidator, SharedState};
pub(crate) use coverage::{Coverage, Listener, first_failure, services_zone};
pub use directives::Directives;
pub(crate) use handler::pin_in_place;
pub use handler::{BoxFuture, Handler, Next, ReplyShape};
pub(crate) use plugin::Plugin;
pub(crate) use probe::{Probe, ProbeOutcome};
pub use request::Request;
pub use response::Response;
pub use routing::Routing;
pub(crate) use routing_builder::RoutingBuilder;
pub(crate) use tracer::{Action, Cached, Step, resolve_traced};
pub use view::{Route, View};

#[doc(hidden)]
pub use crate::released::resolve::*;
