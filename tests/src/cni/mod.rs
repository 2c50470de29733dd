//! Stand-ins for the CNIs that cannot be had, at the points where they touch dnsebpf, and a real
//! Open vSwitch.

mod balancer;
mod calico;
mod checks;
mod cilium;
mod open_vswitch;

pub use balancer::SocketBalancer;
pub use calico::Calico;
pub use cilium::Cilium;
pub use open_vswitch::OpenVswitch;
