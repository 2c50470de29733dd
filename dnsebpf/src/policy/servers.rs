//! A batch of cluster DNS's servers, which are weighed as one.
//!
//! Policies seldom tell them apart, so a hundred of them need cost no more than one.

use std::net::IpAddr;

use super::condition::Condition;
use super::endpoint::{Endpoint, Family};
use super::truth::{Doubt, Truth};

pub struct Servers<'a> {
    pub family: Family,
    all: Vec<Endpoint<'a>>,
    /// One of each set of servers that differ only in their addresses.
    samples: Vec<Endpoint<'a>>,
    /// The lowest address and the highest, if all are known.
    span: Option<(IpAddr, IpAddr)>,
}

impl<'a> Servers<'a> {
    pub fn new(family: Family, all: Vec<Endpoint<'a>>) -> Self {
        let mut samples: Vec<Endpoint> = Vec::new();
        for server in &all {
            let is_alike = |sample: &Endpoint| {
                Endpoint {
                    ips: server.ips,
                    ..*sample
                } == *server
            };
            if !samples.iter().any(is_alike) {
                samples.push(*server);
            }
        }
        let ips = all.iter().flat_map(|server| server.ips).copied();
        let are_known = all.iter().all(|server| !server.ips.is_empty());
        let span = ips.clone().min().zip(ips.max()).filter(|_| are_known);
        Self {
            family,
            all,
            samples,
            span,
        }
    }

    pub fn singly(&self) -> impl Iterator<Item = Self> {
        (self.all.iter()).map(|server| Self::new(self.family, vec![*server]))
    }

    pub fn samples(&self) -> &[Endpoint<'a>] {
        &self.samples
    }

    /// Whether the addresses in a condition may hold some of these servers and not others.
    pub fn are_divided_by(&self, condition: &Condition) -> bool {
        let divides = |part: &Condition| match (part, self.span) {
            (Condition::Net(net), Some((low, high))) => {
                let holds_all = net.contains(&low) && net.contains(&high);
                !holds_all && net.network() <= high && low <= net.broadcast()
            }
            (Condition::Net(_), None) => true,
            _ => false,
        };
        self.all.len() > self.samples.len() && condition.has(&divides)
    }

    /// What `test` says of every server, or [`Doubt::Backend`] if that differs.
    pub fn agree(&self, by_address: bool, test: impl Fn(&Endpoint) -> Truth) -> Truth {
        let servers = if by_address { &self.all } else { &self.samples };
        let mut truths = servers.iter().map(test);
        let first = truths.next().unwrap_or(Truth::No);
        match truths.all(|truth| truth == first) {
            true => first,
            false => Truth::Maybe(Doubt::Backend),
        }
    }
}
