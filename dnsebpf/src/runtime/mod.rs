//! The state of a running daemon.
//!
//! [`Instance`] owns the routing in force, the cache and the dataplane. Listeners and the admin
//! endpoints read all three through it. [`Routings`] builds each new routing, a [`Swap`]
//! puts it in force, and [`Maintenance`] does the cache's periodic work.

pub(crate) mod bind;
mod config_metrics;
mod data_wait;
pub(crate) mod directory;
mod hit_totals;
pub(crate) mod instance;
pub(crate) mod kernel_hits;
mod maintenance;
mod observing;
mod routings;
mod swap;

pub(crate) use bind::keep_trying;
pub(crate) use data_wait::wait_for_data;
pub(crate) use instance::{Instance, Phase};
pub(crate) use kernel_hits::follow_hit_events;
pub(crate) use maintenance::Maintenance;
pub(crate) use observing::observe;
pub(crate) use routings::{Probed, Routings};
pub(crate) use swap::Swap;
