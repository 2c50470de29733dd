//! Reads the node's netfilter rules, from nf_tables and from legacy iptables, with no iptables
//! program. Nothing here changes a rule.

mod legacy;
mod nftables;

use std::fmt;
use std::io;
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

/// The rules with this comment in the built-in chains of an iptables table.
pub fn commented_rules(table: &str, comment: &str) -> io::Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for family in [Family::V4, Family::V6] {
        rules.extend(nftables::commented_rules(family, table, comment)?);
        rules.extend(legacy::commented_rules(family, table, comment)?);
    }
    Ok(rules)
}

/// The chains on the forward hook that drop whatever no rule accepts.
pub fn dropping_forward_chains() -> io::Result<Vec<Chain>> {
    let mut chains = nftables::dropping_forward_chains()?;
    for family in [Family::V4, Family::V6] {
        chains.extend(legacy::dropping_forward_chain(family)?);
    }
    Ok(chains)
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
const BUILT_IN_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];
const FORWARD_HOOK: usize = libc::NF_INET_FORWARD as usize;

/// A comment is stored as a C string, whether in a match or in the rule's user data.
fn has_comment(rule: &[u8], comment: &str) -> bool {
    rule.windows(comment.len() + 1)
        .any(|text| text.strip_suffix(&[0]) == Some(comment.as_bytes()))
}
