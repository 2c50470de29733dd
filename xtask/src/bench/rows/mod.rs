//! The kinds of work that are measured.

mod footprint;
mod hits;
mod look_up;
mod misses;
mod mix;
mod neighbour;
mod passthrough;
mod prefetch;
mod starved;
mod upkeep;

use anyhow::Result;

use super::contenders::Contenders;
use super::names::{TCP_ZONE, UDP_ZONE};
use super::report::Figure;
use super::rounds::Plan;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Row {
    /// Cold look-ups by glibc and musl, with the upstream 4 ms away
    LookUp,
    /// Look-ups by glibc of popular and rare names with short TTLs
    Mix,
    /// Latency, throughput and CPU of hits from a pod
    Hit,
    /// Hits with 100,000 names and 250 pods
    Scale,
    /// Hits from a host process
    Host,
    /// Hits from a host process that asks the ClusterIP
    HostClusterIp,
    /// Hits over TCP
    Tcp,
    /// Misses forwarded over UDP
    MissUdp,
    /// Misses forwarded over TCP
    MissTcp,
    /// A pod's hits while another pod floods the cache with new names
    Neighbour,
    /// Hits with the server held to 100m of CPU
    Capped,
    /// Misses with the daemon held to 25m of CPU
    Starved,
    /// Misses during a reload, a flush and prefetching, with 100,000 names
    Upkeep,
    /// Misses with `prefetch` on and a million names cached
    Prefetch,
    /// What the hooks cost other traffic
    Passthrough,
    /// Memory and idle CPU
    Footprint,
    /// Hits as dnsperf counts them
    Dnsperf,
}

impl Row {
    pub const HITS_AND_MISSES: [Self; 3] = [Self::Hit, Self::MissUdp, Self::MissTcp];

    pub fn measure(self, plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
        match self {
            Self::LookUp => look_up::cold(plan, contenders),
            Self::Mix => mix::look_ups(plan, contenders),
            Self::Hit => hits::from_pod(plan, contenders),
            Self::Scale => hits::at_scale(plan),
            Self::Host => hits::from_host(plan, contenders),
            Self::HostClusterIp => hits::from_host_at_cluster_ip(plan),
            Self::Tcp => hits::over_tcp(plan, contenders),
            Self::MissUdp => misses::forwarded(plan, contenders, UDP_ZONE, "UDP"),
            Self::MissTcp => misses::forwarded(plan, contenders, TCP_ZONE, "TCP"),
            Self::Neighbour => neighbour::kernel_share(plan, contenders),
            Self::Capped => hits::under_cpu_cap(plan, contenders),
            Self::Starved => starved::misses(plan, contenders),
            Self::Upkeep => upkeep::slowest_miss(plan),
            Self::Prefetch => prefetch::misses(plan),
            Self::Passthrough => passthrough::other_traffic(plan),
            Self::Footprint => footprint::at_rest(plan, contenders),
            Self::Dnsperf => hits::by_dnsperf(plan, contenders),
        }
    }
}
