//! The chain of directives that turns a query into an answer.

mod build;
mod context;
pub mod forward;
mod handler;
pub mod kubernetes;
mod request;
mod response;
mod trail;
mod view;

pub use build::Directives;
pub use context::{Context, Invalidator, SharedState};
pub use handler::{BoxFuture, Handler, Next, ReplyShape};
pub use request::{Client, ClientId, Request, Transport};
pub use response::Response;
pub use view::{Block, View};
