//! Reads the node's netfilter rules, from nf_tables and from legacy iptables, with no iptables
//! program. Nothing here changes a rule.
//!
//! Each function asks both backends, since a node may have rules in either.

mod legacy;
mod nftables;
mod rule;

use std::io;

pub use self::rule::{Backend, Chain, Family, Rule};

/// Returns the rules with this comment in the built-in chains of an iptables table.
pub fn commented_rules(table: &str, comment: &str) -> io::Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for family in [Family::V4, Family::V6] {
        rules.extend(nftables::commented_rules(family, table, comment)?);
        rules.extend(legacy::commented_rules(family, table, comment)?);
    }
    Ok(rules)
}

/// Returns the chains on the forward hook that drop whatever no rule accepts.
pub fn dropping_forward_chains() -> io::Result<Vec<Chain>> {
    let mut chains = nftables::dropping_forward_chains()?;
    for family in [Family::V4, Family::V6] {
        chains.extend(legacy::dropping_forward_chain(family)?);
    }
    Ok(chains)
}
