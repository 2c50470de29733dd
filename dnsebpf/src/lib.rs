//! A node-local DNS dataplane for Kubernetes.

pub mod config;
pub mod host;
pub mod kube;
pub mod metrics;
pub mod resolve;
pub mod wire;
