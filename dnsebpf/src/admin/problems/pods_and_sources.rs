//! Problems that show in the other fields of a status.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::upstreams::{self, Evidence};
use super::wording::listed;
use crate::admin::status::{Problem, State, Status};
use crate::resolve::forward::FullUpstream;

impl Status {
    /// Adds the problems that the other fields show. `local_ip` is offered as a remedy.
    pub fn diagnosed(mut self, local_ip: Option<IpAddr>) -> Self {
        let upstreams = Vec::from_iter(self.upstreams.iter().cloned().map(FullUpstream::from));
        (self.problems).extend(upstreams::problems(&upstreams, Evidence::default()));
        self.with_problems_of_pods_and_sources(local_ip)
    }
}

impl<Upstream> Status<Upstream> {
    pub(crate) fn with_problems_of_pods_and_sources(mut self, local_ip: Option<IpAddr>) -> Self {
        if let Some(problem) = self.bypass(local_ip) {
            self.state = State::Bypassed;
            self.problems.insert(0, problem);
        }
        self.problems
            .extend(self.sources.iter().filter_map(|source| {
                let message = format!("{} is set aside: {}", source.name, source.error.as_ref()?);
                Some(Problem::new(
                    "config",
                    message,
                    "Correct it. Until then its last good version applies.",
                ))
            }));
        self
    }

    fn bypass(&self, local_ip: Option<IpAddr>) -> Option<Problem> {
        let bypassing = self
            .interfaces
            .iter()
            .filter_map(|interface| interface.bypassing_to);
        let pods = bypassing.clone().count();
        if pods == 0 {
            return None;
        }
        let servers = listed(bypassing.collect::<BTreeSet<_>>());
        let local_ip = local_ip.map_or("a local IP".to_owned(), |ip| ip.to_string());
        let subject = if pods == 1 {
            "1 pod sends".to_owned()
        } else {
            format!("{pods} pods send")
        };
        Some(Problem::new(
            "bypassed",
            format!(
                "The cache is bypassed: {subject} DNS straight to {servers}. A pod's own dnsConfig does \
                 this; so does a socket load balancer that was not detected."
            ),
            format!(
                "If those are cluster DNS's pods, run with --socket-balancer on and with access to \
                 the API. Or point the pods, or kubelet's clusterDNS, at {local_ip}."
            ),
        ))
    }
}
