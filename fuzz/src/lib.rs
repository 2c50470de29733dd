//! What the fuzz targets share. The daemon's modules are included by path, so that its Kubernetes
//! and eBPF dependencies need not be built.

pub mod cluster;
#[allow(dead_code, unused_imports, reason = "the daemon uses the rest")]
#[path = "../../dnsebpf/src/config/mod.rs"]
pub mod config;
pub mod frame;
#[path = "../../dnsebpf/src/own_socket.rs"]
mod own_socket;
#[allow(dead_code, reason = "the daemon uses the rest")]
#[path = "../../dnsebpf/src/policy/mod.rs"]
pub mod policy;
#[allow(dead_code, reason = "the daemon uses the rest")]
#[path = "../../dnsebpf/src/state/mod.rs"]
pub mod state;
pub mod table;
#[path = "../../dnsebpf/src/version.rs"]
mod version;
#[allow(dead_code, reason = "the daemon uses the rest")]
#[path = "../../dnsebpf/src/wire/mod.rs"]
pub mod wire;

/// What the crate-private `Answer::conclusion` says.
#[derive(Debug, PartialEq)]
pub enum Conclusion {
    Data,
    Denial { minimum: u32 },
}

pub fn conclusion(answer: &wire::Answer, query: &wire::Query) -> Option<Conclusion> {
    Some(match answer.conclusion(query)? {
        wire::conclusion::Conclusion::Data => Conclusion::Data,
        wire::conclusion::Conclusion::Denial { minimum } => Conclusion::Denial { minimum },
    })
}
