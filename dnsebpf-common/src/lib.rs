//! Map types and packet logic shared by the daemon and the eBPF programs.

#![no_std]

mod entry;

pub use entry::{CLUSTER_DNS_SCOPE, Key, MAX_REPLY_LEN, Reply};
