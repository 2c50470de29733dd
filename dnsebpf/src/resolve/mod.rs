//! The chain of directives that turns a query into an answer.

mod bufsize;
mod build;
mod chaos;
mod context;
mod dns64;
pub mod forward;
mod handler;
mod hosts;
pub mod kubernetes;
mod loadbalance;
mod nsid;
mod records;
mod request;
mod response;
mod rewrite;
mod template;
mod trail;
mod view;
mod whoami;

pub use build::Directives;
pub use context::{Context, Invalidator, SharedState};
pub use handler::{BoxFuture, Handler, Next, ReplyShape};
pub use request::{Client, ClientId, Request, Transport};
pub use response::Response;
pub use view::{Block, View};
