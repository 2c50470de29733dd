//! Whether a `forward` line takes a question that is being read ahead.

use super::Forwarder;
use crate::resolve::request::Purpose;
use crate::resolve::{Plugin, Request, Response};

impl Forwarder {
    /// Whether it is healthy and far from its limits, so that it can be asked what nobody waits for.
    pub(in crate::resolve) fn has_room_to_spare(&self) -> bool {
        let most = self.options.max_concurrent.unwrap_or(0);
        let upstreams = || self.primaries.iter().map(|to| &to.upstream);
        (self.concurrency.as_ref()).is_none_or(|limit| limit.available_permits() > most - most / 8)
            && upstreams().any(|upstream| upstream.health.failed_probes() == 0)
            && upstreams().all(|upstream| upstream.has_packets_to_spare())
    }

    /// A rewrite or a CNAME can lead to another line than the one that was checked, and out of the
    /// cluster. So can `kubernetes`, by falling through.
    pub(super) fn declines(&self, request: &Request) -> bool {
        match request.purpose {
            Purpose::Asked => false,
            Purpose::Repeat => !self.has_room_to_spare(),
            Purpose::Guess => request.is_redirected() || has_fallen_through_kubernetes(request),
        }
    }
}

fn has_fallen_through_kubernetes(request: &Request) -> bool {
    let settings = (request.route()).and_then(|route| route.block.config.kubernetes.as_ref());
    settings.is_some_and(|settings| settings.zones.contains(request.query().name().as_wire()))
}

/// It is neither cached nor shared, so the client asks for itself.
pub(super) fn declined(request: &Request) -> Response {
    request.mark_client_dependent();
    Response {
        plugin: Plugin::Admission.name(),
        ..Response::failure("the name is not read ahead")
    }
}
