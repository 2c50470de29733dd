//! `bufsize`: lowers the size of UDP reply that a client says it can take.

use super::tracer::Action;
use super::{BoxFuture, Handler, Next, ReplyShape, Request, Response};

pub struct Bufsize(pub u16);

impl Handler for Bufsize {
    fn name(&self) -> &'static str {
        "bufsize"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            let edns = request.query().edns.as_ref();
            if edns.is_none_or(|edns| edns.udp_size <= self.0) {
                return next.run(request).await;
            }
            request.trace(|| Action::of(self.name(), 0, "lowers the size of reply"));
            let mut query = request.query().clone();
            if let Some(edns) = &mut query.edns {
                edns.udp_size = self.0;
            }
            next.run(&request.with_query(query)).await
        })
    }

    fn shape_replies(&self, shape: &mut ReplyShape) {
        shape.udp_size_cap = self.0;
    }
}
