//! A node-local DNS dataplane for Kubernetes.
