//! A node-local DNS dataplane for Kubernetes.

pub mod config;
