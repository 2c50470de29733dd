//! Our answers beside cluster DNS's, for `explain` and `preview`.
//!
//! [`ask_cluster_dns`] gets cluster DNS's answer with no help from the configuration, and a
//! [`Summary`] is the part of an answer that is compared.

mod cluster_dns;
mod summary;

pub(crate) use cluster_dns::ask_cluster_dns;
pub(crate) use summary::Summary;
