//! The entries of one hosts file or directive, in about one and a half times the size of its text.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::MAX_ADDRESSES;
use super::numbered::LineNumbers;
use crate::config::Zone;
use crate::config::interner::Interner;

pub(super) static SHARED: Interner<Entries> = Interner::new();

/// An entry is one name with one address.
pub struct Entries {
    pub(super) exact: Index,
    /// Named without their leading `*`.
    pub(super) wildcards: Index,
    /// Stands for all the entries in comparisons, which would otherwise read megabytes.
    pub(super) digest: [u8; 32],
}

impl Entries {
    pub(super) fn shared(exact: Index, wildcards: Index) -> Arc<Self> {
        let mut digest = Sha256::new();
        exact.lines.add_to(&mut digest);
        wildcards.lines.add_to(&mut digest);
        SHARED.intern(Self {
            exact,
            wildcards,
            digest: digest.finalize().into(),
        })
    }

    pub fn count(&self) -> usize {
        self.exact.by_name.len() + self.wildcards.by_name.len()
    }

    pub(super) fn of(&self, kind: Kind) -> &Index {
        match kind {
            Kind::Exact => &self.exact,
            Kind::Wildcard => &self.wildcards,
        }
    }
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Entries {}

impl Hash for Entries {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries", self.count())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Exact,
    Wildcard,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Exact, Self::Wildcard];

    /// The name as a hosts line spells it.
    pub fn spell(self, name: &[u8]) -> String {
        let name = Zone::from_wire(name);
        match self {
            Self::Exact => name.to_string(),
            Self::Wildcard => format!("*.{name}"),
        }
    }
}

/// Entries in the order written. An entry is known by its offset in `names`.
#[derive(Default)]
pub(super) struct Lines {
    /// Each name in lower-case wire form, after a byte that gives its length.
    names: Vec<u8>,
    count: usize,
    /// Each line's address. Neighbouring lines with the same address are joined.
    addresses: Vec<IpAddr>,
    /// Each line's first entry.
    starts: Vec<u32>,
    /// Where each entry was written. Indexing takes these out.
    numbers: LineNumbers,
}

impl Lines {
    pub fn push(&mut self, number: u32, address: IpAddr, name: &[u8]) {
        self.numbers.push(number);
        if self.addresses.last() != Some(&address) {
            self.addresses.push(address);
            // The limits on files keep this far below 4 GiB.
            self.starts.push(self.names.len() as u32);
        }
        self.names.push(name.len() as u8);
        self.names.extend_from_slice(name);
        self.count += 1;
    }

    /// The bytes that these lines take once they are indexed.
    pub fn memory(&self) -> usize {
        let per_line = size_of::<IpAddr>() + 2 * size_of::<u32>();
        self.names.len() + self.count * size_of::<u32>() + self.addresses.len() * per_line
    }

    fn name(&self, entry: u32) -> &[u8] {
        let start = entry as usize + 1;
        &self.names[start..start + usize::from(self.names[entry as usize])]
    }

    fn address(&self, entry: u32) -> IpAddr {
        self.addresses[self.starts.partition_point(|&start| start <= entry) - 1]
    }

    /// The entries from offset `start` up to offset `end`.
    fn between(&self, start: u32, end: u32) -> impl Iterator<Item = u32> {
        let within = move |entry: u32| Some(entry).filter(|&entry| entry < end);
        std::iter::successors(within(start), move |&entry| {
            within(entry + 1 + u32::from(self.names[entry as usize]))
        })
    }

    fn on_line(&self, line: usize) -> impl Iterator<Item = u32> {
        let next = self.starts.get(line + 1).copied();
        self.between(self.starts[line], next.unwrap_or(self.names.len() as u32))
    }

    fn sorted_by_name(&self) -> Vec<u32> {
        let mut entries = Vec::with_capacity(self.count);
        entries.extend(self.between(0, self.names.len() as u32));
        entries.sort_unstable_by_key(|&entry| (self.name(entry), entry));
        entries
    }

    /// Keeps only the `wanted` entries, which are in ascending order. It works in place, since a
    /// copy would double the peak.
    fn keep(&mut self, wanted: &[u32]) {
        let mut numbers = LineNumbers::default();
        let entries = self.between(0, self.names.len() as u32);
        for (entry, number) in entries.zip(self.numbers.iter()) {
            if wanted.binary_search(&entry).is_ok() {
                numbers.push(number);
            }
        }
        self.numbers = numbers;

        let (mut old_line, mut line_count, mut end) = (0, 0, 0);
        for &entry in wanted {
            let is_past = |next: &u32| *next <= entry;
            while self.starts.get(old_line + 1).is_some_and(is_past) {
                old_line += 1;
            }
            let address = self.addresses[old_line];
            if self.addresses[..line_count].last() != Some(&address) {
                (self.addresses[line_count], self.starts[line_count]) = (address, end as u32);
                line_count += 1;
            }
            let (start, length) = (entry as usize, 1 + self.name(entry).len());
            self.names.copy_within(start..start + length, end);
            end += length;
        }
        self.names.truncate(end);
        self.addresses.truncate(line_count);
        self.starts.truncate(line_count);
        self.count = wanted.len();
    }

    fn add_to(&self, digest: &mut Sha256) {
        digest.update(self.names.len().to_le_bytes());
        digest.update(self.starts.len().to_le_bytes());
        digest.update(&self.names);
        for (start, address) in self.starts.iter().zip(&self.addresses) {
            digest.update(start.to_le_bytes());
            match address {
                IpAddr::V4(ip) => digest.update(ip.octets()),
                IpAddr::V6(ip) => digest.update(ip.octets()),
            }
            digest.update([u8::from(address.is_ipv4())]);
        }
    }
}

/// Lines that can be searched by name and by address. Results come in the order written.
pub(super) struct Index {
    lines: Lines,
    by_name: Vec<u32>,
    /// The numbers of the lines.
    by_address: Vec<u32>,
}

impl Index {
    /// Drops repeated entries. `overfull` is told of each name that has too many addresses, of
    /// which the first are kept.
    pub fn new(mut lines: Lines, mut overfull: impl FnMut(&[u8])) -> (Self, LineNumbers) {
        let mut by_name = lines.sorted_by_name();
        let (mut current, mut seen) = (&[][..], HashSet::new());
        let mut is_reported = false;
        by_name.retain(|&entry| {
            let (name, address) = (lines.name(entry), lines.address(entry));
            if name != current {
                (current, is_reported) = (name, false);
                seen.clear();
            }
            if seen.len() < MAX_ADDRESSES {
                return seen.insert(address);
            }
            if !seen.contains(&address) && !std::mem::replace(&mut is_reported, true) {
                overfull(name);
            }
            false
        });
        if by_name.len() < lines.count {
            by_name.sort_unstable();
            lines.keep(&by_name);
            drop(by_name);
            by_name = lines.sorted_by_name();
        }
        lines.names.shrink_to_fit();
        lines.addresses.shrink_to_fit();
        lines.starts.shrink_to_fit();
        let mut by_address = Vec::from_iter(0..lines.addresses.len() as u32);
        by_address.sort_unstable_by_key(|&line| (lines.addresses[line as usize], line));
        let mut numbers = std::mem::take(&mut lines.numbers);
        numbers.shrink();
        let index = Self {
            lines,
            by_name,
            by_address,
        };
        (index, numbers)
    }

    /// Each entry's address and name.
    pub fn as_written(&self) -> impl Iterator<Item = (IpAddr, &[u8])> {
        let lines = &self.lines;
        let addresses = lines.addresses.iter().enumerate();
        addresses.flat_map(move |(line, &address)| {
            (lines.on_line(line)).map(move |entry| (address, lines.name(entry)))
        })
    }

    pub fn addresses_of(&self, name: &[u8]) -> impl Iterator<Item = IpAddr> {
        let lines = &self.lines;
        let first = self
            .by_name
            .partition_point(|&entry| lines.name(entry) < name);
        self.by_name[first..]
            .iter()
            .take_while(move |&&entry| lines.name(entry) == name)
            .map(|&entry| lines.address(entry))
    }

    pub fn names_of(&self, address: IpAddr) -> impl Iterator<Item = &[u8]> {
        let lines = &self.lines;
        let address_of = |line: u32| lines.addresses[line as usize];
        let first = self
            .by_address
            .partition_point(|&line| address_of(line) < address);
        self.by_address[first..]
            .iter()
            .take_while(move |&&line| address_of(line) == address)
            .flat_map(|&line| lines.on_line(line as usize))
            .map(|entry| lines.name(entry))
    }

    /// Each name once.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let name = |entry: &u32| self.lines.name(*entry);
        let groups = self.by_name.chunk_by(move |a, b| name(a) == name(b));
        groups.map(move |entries| name(&entries[0]))
    }

    /// Each line's address.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.lines.addresses
    }
}
