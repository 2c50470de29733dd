//! Hosts entries with the lines that they were written on.
//!
//! Equal [`Entries`] are shared, wherever their lines are, so the numbers are kept apart from them.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::builder::parse_address;
use super::entries::{Entries, Kind};
use crate::config::Zone;

/// Ascending numbers, in about one byte each.
#[derive(Debug, Default)]
pub(super) struct LineNumbers {
    /// The differences between them. A byte that is [`u8::MAX`] is added to the next.
    steps: Vec<u8>,
    last: u32,
}

impl LineNumbers {
    pub fn push(&mut self, number: u32) {
        let (step, most) = (number.saturating_sub(self.last), u32::from(u8::MAX));
        (self.steps).extend(std::iter::repeat_n(u8::MAX, (step / most) as usize));
        self.steps.push((step % most) as u8);
        self.last += step;
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let mut number = 0;
        self.steps.iter().filter_map(move |&step| {
            number += u32::from(step);
            (step < u8::MAX).then_some(number)
        })
    }

    pub fn memory(&self) -> usize {
        self.steps.len()
    }

    pub fn shrink(&mut self) {
        self.steps.shrink_to_fit();
    }
}

#[derive(Clone, Debug)]
pub struct NumberedEntries {
    pub entries: Arc<Entries>,
    /// For each [`Kind`], the line of each entry in the order written.
    pub(super) numbers: Arc<[LineNumbers; 2]>,
}

/// One name with one address. It is displayed as a hosts line.
pub struct Entry<'a> {
    pub line: u32,
    pub address: IpAddr,
    /// In wire form, and without a wildcard's `*`.
    pub name: &'a [u8],
    kind: Kind,
}

/// What the entries that answer a query have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostsKey<'a> {
    Exact(&'a [u8]),
    /// The name without its `*`.
    Wildcard(&'a [u8]),
    Address(IpAddr),
}

impl NumberedEntries {
    /// The exact entries and then the wildcards, each in the order written.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        let kinds = Kind::ALL.into_iter().zip(&*self.numbers);
        kinds.flat_map(|(kind, numbers)| {
            let entries = self.entries.of(kind).as_written().zip(numbers.iter());
            entries.map(move |((address, name), line)| Entry {
                line,
                address,
                name,
                kind,
            })
        })
    }

    pub fn matching(&self, key: HostsKey) -> impl Iterator<Item = Entry<'_>> {
        (self.iter()).filter(move |entry| key.matches(entry.address, entry.kind, entry.name))
    }
}

impl Entry<'_> {
    pub fn is_wildcard(&self) -> bool {
        self.kind == Kind::Wildcard
    }

    pub fn spelled_name(&self) -> String {
        let name = Zone::from_wire(self.name);
        match self.kind {
            Kind::Exact => name.without_final_dot(),
            Kind::Wildcard if name.is_root() => "*.".to_owned(),
            Kind::Wildcard => format!("*.{}", name.without_final_dot()),
        }
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.address, self.spelled_name())
    }
}

impl HostsKey<'_> {
    fn matches(self, address: IpAddr, kind: Kind, name: &[u8]) -> bool {
        match kind {
            Kind::Exact => self == HostsKey::Exact(name) || self == HostsKey::Address(address),
            Kind::Wildcard => self == HostsKey::Wildcard(name),
        }
    }

    /// Whether these words are a hosts line with such an entry.
    pub fn is_on_line<'w>(self, mut words: impl Iterator<Item = &'w str>) -> bool {
        let Some(Ok(address)) = words.next().map(parse_address) else {
            return false;
        };
        let mut names = words.filter_map(|word| word.parse::<Zone>().ok());
        names.any(|name| match name.under_wildcard() {
            Some(parent) => self.matches(address, Kind::Wildcard, parent.wire()),
            None => self.matches(address, Kind::Exact, name.wire()),
        })
    }
}
