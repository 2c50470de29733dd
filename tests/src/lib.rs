//! A sealed Kubernetes node for tests, the demo and benchmarks.
