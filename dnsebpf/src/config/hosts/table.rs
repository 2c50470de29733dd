//! All that one `hosts` directive answers from.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::entries::{Entries, Kind};
use super::{HostFragments, MAX_ADDRESSES, MAX_REVERSE_NAMES};
use crate::config::Zone;
use crate::config::interner::Interner;

pub(super) static SHARED: Interner<HostTable> = Interner::new();

pub(super) type Addresses = SmallVec<[IpAddr; 2]>;

/// Hosts entries. Names are looked up in lower-case wire form.
#[derive(Clone, Debug, Default)]
pub struct HostTable {
    content: Content,
    entry_count: usize,
    /// Stands for the content in comparisons.
    digest: [u8; 32],
}

#[derive(Clone, Debug, Default)]
enum Content {
    #[default]
    Empty,
    /// A directive's own lines and then its file's. A name has the addresses of both.
    Directive {
        inline: Arc<Entries>,
        file: Option<Arc<Entries>>,
    },
    Fragments(HostFragments),
}

impl HostTable {
    pub(in crate::config) fn of_directive(
        inline: Arc<Entries>,
        file: Option<Arc<Entries>>,
    ) -> Arc<Self> {
        let mut digest = Sha256::new_with_prefix("directive");
        digest.update(inline.digest);
        if let Some(file) = &file {
            digest.update(file.digest);
        }
        let only_in = |file: &Entries| file.count() - common_entry_count(&inline, file);
        let entry_count = inline.count() + file.as_deref().map_or(0, only_in);
        Self::shared(Content::Directive { inline, file }, entry_count, digest)
    }

    pub(in crate::config) fn of_fragments(fragments: HostFragments) -> Arc<Self> {
        let mut digest = Sha256::new_with_prefix("fragments");
        for (name, entries) in &fragments.sources {
            digest.update(name.len().to_le_bytes());
            digest.update(name);
            digest.update(entries.digest);
        }
        let entry_count = fragments.sources.iter().map(|(_, it)| it.count()).sum();
        Self::shared(Content::Fragments(fragments), entry_count, digest)
    }

    fn shared(content: Content, entry_count: usize, digest: Sha256) -> Arc<Self> {
        let digest = digest.finalize().into();
        SHARED.intern(Self {
            content,
            entry_count,
            digest,
        })
    }

    pub fn entry_count(&self) -> usize {
        self.entry_count
    }

    /// The name and the number of entries of each fragment, if that is what the table holds.
    pub(crate) fn fragments(&self) -> Option<impl Iterator<Item = (&str, usize)>> {
        let Content::Fragments(fragments) = &self.content else {
            return None;
        };
        let sources = fragments.sources.iter();
        Some(sources.map(|(name, entries)| (name.as_str(), entries.count())))
    }

    /// Every exact name, or else every wildcard without its `*`. Some may come more than once.
    pub(crate) fn names(&self, exact: bool) -> impl Iterator<Item = &[u8]> {
        let parts: Vec<&Arc<Entries>> = match &self.content {
            Content::Empty => Vec::new(),
            Content::Directive { inline, file } => [inline].into_iter().chain(file).collect(),
            Content::Fragments(fragments) => fragments.sources.iter().map(|(_, it)| it).collect(),
        };
        let kind = if exact { Kind::Exact } else { Kind::Wildcard };
        (parts.into_iter()).flat_map(move |entries| entries.of(kind).names())
    }

    /// A wildcard's `name` is given without its `*`.
    pub(super) fn addresses_of(&self, kind: Kind, name: &[u8]) -> Addresses {
        let parts = self.parts(|fragments| fragments.source_of_name(kind, name));
        let found = parts.map(|part| {
            let part = part.into_iter();
            part.flat_map(|entries| entries.of(kind).addresses_of(name))
        });
        union(found).take(MAX_ADDRESSES).collect()
    }

    pub(super) fn names_of(&self, address: IpAddr) -> Vec<Zone> {
        let parts = self.parts(|fragments| fragments.source_of_address(address));
        let found = parts.map(|part| {
            let names = part.into_iter().flat_map(|it| it.exact.names_of(address));
            names.take(MAX_REVERSE_NAMES)
        });
        let names = union(found).take(MAX_REVERSE_NAMES);
        names.map(Zone::from_wire).collect()
    }

    /// The entries to search, in order. `pick` chooses among fragments.
    fn parts<'a>(
        &'a self,
        pick: impl FnOnce(&'a HostFragments) -> Option<&'a (String, Arc<Entries>)>,
    ) -> [Option<&'a Entries>; 2] {
        match &self.content {
            Content::Empty => [None, None],
            Content::Directive { inline, file } => [Some(inline), file.as_deref()],
            Content::Fragments(fragments) => [pick(fragments).map(|(_, it)| &**it), None],
        }
    }
}

/// The items of the first list, and then those of the second that the first lacks.
fn union<T: Copy + Ord>([first, second]: [impl Iterator<Item = T>; 2]) -> impl Iterator<Item = T> {
    let first: SmallVec<[T; 2]> = first.collect();
    let mut sorted = first.clone();
    sorted.sort_unstable();
    let rest = second.filter(move |item| sorted.binary_search(item).is_err());
    first.into_iter().chain(rest)
}

fn common_entry_count(inline: &Entries, file: &Entries) -> usize {
    let mut count = 0;
    for kind in Kind::ALL {
        for name in inline.of(kind).names() {
            let both = || [inline, file].map(|entries| entries.of(kind).addresses_of(name));
            count += both().into_iter().flatten().count() - union(both()).count();
        }
    }
    count
}

impl PartialEq for HostTable {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for HostTable {}

impl Hash for HostTable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
