//! The kinds of work that are measured, with their targets.

mod hits;
mod misses;
mod mix;
mod overhead;

use anyhow::Result;

use super::names::{TCP_ZONE, UDP_ZONE};
use super::report::Figure;
use super::rounds::Plan;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Row {
    /// Latency, throughput and CPU of hits from a pod
    Hit,
    /// Hits with 100,000 names and 250 pods
    Scale,
    /// Hits from a host process
    Host,
    /// Hits over TCP
    Tcp,
    /// Misses forwarded over UDP
    MissUdp,
    /// Misses forwarded over TCP
    MissTcp,
    /// Look-ups as glibc makes them, of names with short TTLs
    Mix,
    /// Hits with the server held to 100m of CPU
    Capped,
    /// What the hook costs other traffic
    Passthrough,
    /// Memory and idle CPU
    Footprint,
    /// Hits as dnsperf counts them
    Dnsperf,
}

impl Row {
    pub fn measure(self, plan: Plan) -> Result<Vec<Figure>> {
        match self {
            Self::Hit => hits::from_pod(plan),
            Self::Scale => hits::at_scale(plan),
            Self::Host => hits::from_host(plan),
            Self::Tcp => hits::over_tcp(plan),
            Self::MissUdp => misses::forwarded(plan, UDP_ZONE, "UDP"),
            Self::MissTcp => misses::forwarded(plan, TCP_ZONE, "TCP"),
            Self::Mix => mix::look_ups(plan),
            Self::Capped => hits::under_cpu_cap(plan),
            Self::Passthrough => overhead::other_traffic(plan),
            Self::Footprint => overhead::footprint(plan),
            Self::Dnsperf => hits::by_dnsperf(plan),
        }
    }
}
