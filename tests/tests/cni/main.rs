//! Living with CNIs, by the stand-ins in `dnsebpf_tests::cni`. These tests need no API server.

mod aws;
mod calico;
mod cilium;
mod gvisor;
