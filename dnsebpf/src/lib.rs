//! A node-local DNS dataplane for Kubernetes.

pub mod cli;
pub mod config;
pub mod host;
pub mod kube;
pub mod metrics;
pub mod resolve;
mod state;
pub mod wire;
