//! A scriptable DNS server, over UDP and TCP, that records what it is asked.

mod request;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hickory_proto::op::Message;

pub use request::{Action, Request, mock_address, mock_address_v6};
use server::Server;

use crate::addresses::Endpoint;
use crate::namespace::Namespace;

/// Gives [`Request::default_reply`] until told otherwise. Its ports close when it is dropped.
pub struct MockDns {
    server: Server,
}

impl MockDns {
    pub fn start(namespace: &Namespace, address: impl Endpoint) -> Self {
        Self::start_on_all(namespace, &[address])
    }

    pub fn start_on_all(namespace: &Namespace, addresses: &[impl Endpoint]) -> Self {
        let addresses: Vec<SocketAddr> = addresses.iter().map(Endpoint::socket_addr).collect();
        Self {
            server: Server::start(namespace, &addresses),
        }
    }

    /// Replaces the script. It returns a [`Message`] or an [`Action`], and must not block.
    pub fn respond<A: Into<Action>>(&self, script: impl Fn(&Request) -> A + Send + Sync + 'static) {
        *self.server.state.script() = Arc::new(move |request| script(request).into());
    }

    /// Keeps recording queries, and answers none.
    pub fn go_silent(&self) {
        self.respond(|_| Action::Silence);
    }

    /// Goes back to the default replies.
    pub fn reset(&self) {
        self.respond::<Message>(Request::default_reply);
    }

    /// The first 100,000 queries, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.server.state.requests().clone()
    }

    /// Those of [`Self::requests`] that were for `name`, of any type and in any case.
    pub fn requests_for(&self, name: &str) -> Vec<Request> {
        let name = request::normalise(name);
        let requests = self.server.state.requests();
        let for_name = requests.iter().filter(|request| request.name == name);
        for_name.cloned().collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.requests_for(name).len()
    }

    /// How many queries have come, health probes included.
    pub fn total(&self) -> usize {
        self.server.state.total.load(Ordering::SeqCst)
    }

    /// How many TCP connections have been accepted.
    pub fn connections(&self) -> usize {
        self.server.state.connections.load(Ordering::SeqCst)
    }
}
