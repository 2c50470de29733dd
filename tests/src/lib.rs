//! A sealed Kubernetes node, and what tests need to drive the `dnsebpf` binary in it.
//!
//! ```no_run
//! use dnsebpf_tests::*;
//!
//! let node = Node::new();
//! let cluster_dns = node.cluster_dns();
//! let pod = node.pod();
//! let daemon = node.daemon(&["run", "--cluster-dns", &CLUSTER_IP.to_string()]);
//!
//! let name = "web.default.svc.cluster.local";
//! assert_eq!(addresses(&pod.ask(LOCAL_IP, name)), [mock_address(name)]);
//! pod.ask(LOCAL_IP, name);
//! assert_eq!(cluster_dns.count(name), 1);
//! assert_eq!(daemon.kernel_hits(), 1);
//! ```
//!
//! Every node has its own namespaces, so tests can run in parallel. The namespaces have no names,
//! scratch files live in their private `/run`, and child processes die with the test process:
//! nothing outlives a test, however it ends. Helpers panic on failure, and need root.

pub mod archive;
pub mod chart;
pub mod cluster;
pub mod cni;
pub mod objects;
pub mod oci;
pub mod soak;

mod addresses;
mod apiserver;
mod bpf;
mod certificates;
mod cgroup;
mod client;
mod coredns;
mod daemon;
mod framing;
mod hooks;
mod http;
mod load;
mod memory;
mod message;
mod metrics;
mod mock;
mod namespace;
mod netkit;
mod node;
mod node_cache;
mod paths;
mod pod;
mod process;
mod releases;
mod resolved;
mod rig;
#[path = "../../dnsebpf/src/cli/bench/schedule.rs"]
mod schedule;
mod wait;

pub use hickory_proto::op::{Message, ResponseCode};
pub use hickory_proto::rr::{Name, RData, Record, RecordType};
pub use nix::sys::signal::Signal;

pub use addresses::*;
pub use apiserver::ApiServer;
pub use cgroup::Cgroup;
pub use client::{Client, TRANSPORTS, Transport};
pub use daemon::Daemon;
pub use framing::{framed, read_frame, write_frame};
pub use hooks::{OBJECT, has_tcx};
pub use http::HttpResponse;
pub use load::{Load, LoadReport, enlarge_receive_buffer};
pub use memory::Memory;
pub use message::*;
pub use metrics::{Metrics, Sample};
pub use mock::{Action, MockDns, Request, mock_address, mock_address_v6};
pub use namespace::Namespace;
pub use netkit::Netkit;
pub use node::{Node, NodeBuilder, uses_ipvs};
pub use paths::{binary, dist_dir, installed_crate_root, tool, tools_dir, workspace_dir};
pub use pod::{Pod, PodOptions};
pub use process::Process;
pub use releases::{RELEASES, Release};
pub use resolved::Resolved;
pub use rig::*;
pub use wait::{PATIENCE, slowdown, wait_for, wait_until, wait_within};
