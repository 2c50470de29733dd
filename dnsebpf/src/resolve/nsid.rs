//! `nsid`: names this server to a client that asks (RFC 5001).
//!
//! The kernel takes no query that carries the option, so all of them come here.

use super::{BoxFuture, Handler, Next, Request, Response};
use crate::wire::EdnsOptions;

pub struct Nsid(pub String);

impl Handler for Nsid {
    fn name(&self) -> &'static str {
        "nsid"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            let edns = request.query().edns.as_ref();
            if edns.is_none_or(|edns| edns.options.get(EdnsOptions::NSID).is_none()) {
                return next.run(request).await;
            }
            // The option asks for our name, so it must not reach an upstream.
            let mut query = request.query().clone();
            if let Some(edns) = &mut query.edns {
                edns.options.retain(|code| code != EdnsOptions::NSID);
            }
            let mut response = next.run(&request.with_query(query)).await;
            let options = &mut response.answer.options;
            options.retain(|code| code != EdnsOptions::NSID);
            options.push(EdnsOptions::NSID, self.0.as_bytes());
            response
        })
    }
}
