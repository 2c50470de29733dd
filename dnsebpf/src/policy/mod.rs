//! The one model of "may this pod ask DNS". It does no I/O.
//!
//! [`KINDS`] says what to watch. [`read`] turns each object into a [`Policy`], in a form that all
//! vendors share. [`decide`] then weighs a [`Store`] of those against the [`Facts`].
//!
//! `evaluate` picks the readings, one for each `enforcer` that may be at work. `scan` then goes
//! over the policies once, tests their `condition`s on each `endpoint`, and feeds a `tally`.
//!
//! What is not known or not understood allows nothing and may deny. That is safe, because the pod
//! is then left to the CNI, which enforces the policy itself.
//!
//! The fuzzers include this directory by path, so it may use nothing else of the crate.

mod condition;
mod decision;
mod endpoint;
mod enforcer;
mod evaluate;
mod facts;
mod form;
mod json;
mod kinds;
mod meter;
mod scan;
mod servers;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod trim;
mod truth;
mod unknown_kinds;
mod vendors;

pub use decision::{Decision, Reason};
pub use evaluate::{allows_any_pod, decide, decide_for_host};
pub use facts::{Aws, Backend, Cilium, ClusterDns, Cnis, Facts, Labels, Pod};
pub use form::{Policy, Scope};
pub use kinds::{KINDS, Kind, Vendor, is_mirror, read};
pub use store::Store;
pub use unknown_kinds::looks_like_policy;
