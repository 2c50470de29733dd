//! Chains and rules, in the form that both backends report them.

use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    Nftables,
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
    /// An nf_tables `inet` table.
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub chain: Chain,
    /// The source or destination that it matches.
    pub address: Option<IpAddr>,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let program = match (self.backend, self.family) {
            (Backend::Legacy, Family::V6) => "ip6tables-legacy",
            (Backend::Legacy, _) => "iptables-legacy",
            (Backend::Nftables, Family::V4) => "nftables ip",
            (Backend::Nftables, Family::V6) => "nftables ip6",
            (Backend::Nftables, Family::Both) => "nftables inet",
        };
        write!(f, "{program} {} {}", self.table, self.name)
    }
}

/// iptables' built-in chains, by hook number.
pub(super) const BUILT_IN_CHAINS: [&str; 5] =
    ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
pub(super) const FORWARD_HOOK: usize = libc::NF_INET_FORWARD as usize;

/// A comment is stored as a C string, whether in a match or in the rule's user data.
pub(super) fn has_comment(rule: &[u8], comment: &str) -> bool {
    rule.windows(comment.len() + 1)
        .any(|text| text.strip_suffix(&[0]) == Some(comment.as_bytes()))
}
