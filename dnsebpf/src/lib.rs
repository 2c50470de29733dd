//! A node-local DNS dataplane for Kubernetes.

pub mod cache;
pub mod cli;
mod clock;
pub mod config;
pub mod daemon;
pub mod dataplane;
pub mod host;
pub mod kube;
pub mod metrics;
pub mod observe;
pub mod resolve;
pub mod serve;
mod state;
pub mod wire;
