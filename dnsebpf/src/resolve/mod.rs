//! The chain of directives that turns a query into an answer.

mod admission;
mod block;
mod bufsize;
mod build;
mod cache;
mod chaos;
mod context;
mod dns64;
pub mod forward;
mod handler;
mod hosts;
pub mod kubernetes;
mod label;
mod loadbalance;
mod nsid;
mod records;
mod request;
mod resolver;
mod response;
mod rewrite;
mod routing;
mod template;
mod trail;
mod view;
mod whoami;

pub use block::{Block, ResponseClass};
pub use build::Directives;
pub use cache::{CacheMeter, SharedCache, now_ns};
pub use context::{Context, Invalidator, SharedState};
pub use handler::{BoxFuture, Handler, Next, ReplyShape};
pub use label::{HitLabel, QueryType};
pub use request::{Client, ClientId, Request, Transport};
pub use resolver::Resolver;
pub use response::Response;
pub use routing::Routing;
pub use view::{Route, View};
