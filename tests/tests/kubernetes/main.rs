//! The daemon against a real API server, and the host's resolv.conf.

mod cluster;
mod coredns_custom;
mod directive;
mod discovery;
mod explain;
mod health;
mod host;
mod host_queries;
mod host_readers;
mod host_resolved;
mod limits;
mod new_pods;
mod newer_names;
mod pod_names;
mod policy;
mod restore;
mod routing;
mod selection;
mod socket_balancer;
mod sources;
mod status;
mod verdicts;
mod zone;
