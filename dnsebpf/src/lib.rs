//! A node-local DNS dataplane for Kubernetes.
//!
//! The product is the `dnsebpf` binary, and this library is its implementation. What a release made public
//! keeps working, but nothing here is designed for use by other crates. To learn how the parts fit
//! together, start with docs/architecture.md.

mod admin;
pub mod cache;
pub mod cli;
mod client;
mod clock;
mod compare;
pub mod config;
pub mod daemon;
pub mod dataplane;
mod essential;
pub mod host;
pub mod kube;
pub mod metrics;
pub mod observe;
mod own_socket;
mod policy;
mod preview;
mod released;
pub mod resolve;
mod runtime;
pub mod serve;
#[cfg(test)]
mod simulation;
mod state;
mod stream;
mod version;
pub mod wire;
