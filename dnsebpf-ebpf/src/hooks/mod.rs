//! One program for each hook.
//!
//! `from_pod` and `from_host` see queries, and `xdp` may see them first. `from_cache` sees the
//! daemon's replies, and `to_pod` sees those that cluster DNS sends while no daemon serves.
//! `netkit` has those that only a netkit device needs.
//! `from_network` and `sendmsg` help `from_host` with the host's queries to the ClusterIP.

mod from_cache;
mod from_host;
mod from_network;
mod from_pod;
mod netkit;
mod sendmsg;
mod to_pod;
mod xdp;
