//! Stand-ins for the CNIs that cannot be had, at the points where they touch dnsebpf.

mod balancer;
mod calico;
mod checks;
mod cilium;

pub use balancer::SocketBalancer;
pub use calico::Calico;
pub use cilium::Cilium;
