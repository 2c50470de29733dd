//! The entries of a hosts file, indexed for queries.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::report::{Parsed, Problem, Source};
use super::syntax::Word;
use super::{Zone, values};

/// About as many records as one reply can hold.
const MAX_ADDRESSES: usize = 2000;
/// Block lists give one address thousands of names, which no reverse look-up needs.
const MAX_REVERSE_NAMES: usize = 100;

type Addresses = SmallVec<[IpAddr; 1]>;

/// Hosts entries. Names are looked up in lower-case wire form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostTable {
    exact: BTreeMap<Zone, Addresses>,
    /// Keyed by the name without its leading `*`.
    wildcards: BTreeMap<Zone, Addresses>,
    names: BTreeMap<IpAddr, SmallVec<[Zone; 1]>>,
}

impl HostTable {
    /// Adds the lines of a hosts file. Each bad line goes to `report`, and the rest still count.
    pub(super) fn add_text(&mut self, source: &Arc<Source>, report: impl Fn(Problem)) {
        for line in source.text.lines() {
            let words = values::without_comment(line).split_whitespace();
            let mut words = words.map(|word| Word {
                text: word.into(),
                span: source.span_of(word),
            });
            if let Some(address) = words.next()
                && let Err(problem) = self.add_line(&address, &words.collect::<Vec<_>>())
            {
                report(problem);
            }
        }
    }

    pub(super) fn add_line(&mut self, address: &Word, names: &[Word]) -> Parsed {
        // Drop the interface from an address like `fe80::1%lo0`: it means nothing to a client.
        let ip = address.parse(|word| values::ip(word.split('%').next().unwrap_or_default()))?;
        if names.is_empty() {
            return Err(address.problem(format!("no name follows {ip}")));
        }
        // The good names after a bad one are still added. The first error is returned.
        let mut outcome = Ok(());
        for name in names {
            outcome = outcome.and(name.parse(|word| self.add(ip, word)));
        }
        outcome
    }

    fn add(&mut self, ip: IpAddr, word: &str) -> Result<(), String> {
        if word.trim_start_matches("*.").contains('*') || word.starts_with("*.*") {
            return Err(format!(
                "`{word}` is not a wildcard: `*` must be the whole first label, as in *.example.org"
            ));
        }
        let name: Zone = word.parse()?;
        let addresses = match name.under_wildcard() {
            Some(parent) => self.wildcards.entry(parent),
            None => self.exact.entry(name.clone()),
        };
        let addresses = addresses.or_default();
        if addresses.contains(&ip) {
            return Ok(());
        }
        if addresses.len() == MAX_ADDRESSES {
            return Err(format!(
                "`{word}` has more addresses than the limit of {MAX_ADDRESSES}"
            ));
        }
        addresses.push(ip);
        if !word.starts_with('*') {
            let names = self.names.entry(ip).or_default();
            if names.len() < MAX_REVERSE_NAMES {
                names.push(name);
            }
        }
        Ok(())
    }

    pub fn entry_count(&self) -> usize {
        self.exact
            .values()
            .chain(self.wildcards.values())
            .map(SmallVec::len)
            .sum()
    }

    pub(super) fn exact(&self, name: &[u8]) -> Option<&[IpAddr]> {
        self.exact.get(name).map(SmallVec::as_slice)
    }

    /// The addresses of `*.parent`.
    pub(super) fn wildcard(&self, parent: &[u8]) -> Option<&[IpAddr]> {
        self.wildcards.get(parent).map(SmallVec::as_slice)
    }

    pub(super) fn names_of(&self, ip: IpAddr) -> Option<&[Zone]> {
        self.names.get(&ip).map(SmallVec::as_slice)
    }

    /// Finds a name to which the two tables give different addresses.
    pub(super) fn conflicting_name(&self, other: &Self) -> Option<String> {
        if let Some(name) = first_conflict(&self.exact, &other.exact) {
            return Some(name.to_string());
        }
        first_conflict(&self.wildcards, &other.wildcards).map(|name| format!("*.{name}"))
    }
}

fn first_conflict<'a>(
    ours: &'a BTreeMap<Zone, Addresses>,
    theirs: &BTreeMap<Zone, Addresses>,
) -> Option<&'a Zone> {
    for (name, addresses) in ours {
        if let Some(others) = theirs.get(name)
            && (addresses.len() != others.len() || addresses.iter().any(|ip| !others.contains(ip)))
        {
            return Some(name);
        }
    }
    None
}
