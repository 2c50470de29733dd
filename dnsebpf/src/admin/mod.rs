//! The endpoints for operators and for kubelet.
//!
//! `socket` serves the admin socket, behind `status` and the other tools, and `protocol` has
//! its messages, which the command line uses too. `http` serves `/health`, `/ready` and `/metrics`,
//! and `probe` answers `dnsebpf probe`. All of them run on the thread that answers queries.

pub(crate) mod client_filter;
mod config;
mod entries;
mod explain;
mod failures;
pub(crate) mod http;
mod inspect;
mod name_filter;
mod pod_gauge;
mod pods;
mod preview;
pub(crate) mod probe;
pub(crate) mod problems;
pub(crate) mod protocol;
mod replies;
pub(crate) mod socket;
mod standby;
pub mod status;
mod tally;
mod top;
mod trace;
mod web;

pub(crate) use http::HttpListeners;
pub(crate) use pod_gauge::register_pod_gauge;
pub(crate) use probe::answer_probes;
pub(crate) use socket::{serve, serve_as_owner, socket_path};
