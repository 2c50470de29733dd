//! The operator's tools, against a running daemon.

mod cache;
mod console;
mod explain;
mod failures;
mod kubeconfig;
mod preview;
mod socket;
mod status;
mod watching;
