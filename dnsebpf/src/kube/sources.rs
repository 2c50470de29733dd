//! The ConfigMaps that configure us, in the order in which they merge.

use super::args::{Args, SYSTEM};
use super::object::{Kind, Object};
use super::table::{Table, WatchState, Watches};
use super::watch::Query;
use crate::config::{Fragment, FragmentKind};

/// Says which kind of fragment a ConfigMap's key holds, or `None` if the key is not for us.
type KindOfKey = fn(&str) -> Option<FragmentKind>;

const WELL_KNOWN: [(&str, KindOfKey); 4] = [
    ("dnsebpf", |key| match key {
        "Corefile" => Some(FragmentKind::Corefile),
        _ => None,
    }),
    ("kube-dns", |key| match key {
        "stubDomains" => Some(FragmentKind::StubDomains),
        "upstreamNameservers" => Some(FragmentKind::UpstreamNameservers),
        _ => None,
    }),
    ("coredns-custom", |key| match key.rsplit_once('.')?.1 {
        "server" => Some(FragmentKind::Servers),
        "override" => Some(FragmentKind::Override),
        _ => None,
    }),
    ("coredns", |key| match key {
        "NodeHosts" => Some(FragmentKind::Hosts),
        _ => None,
    }),
];

pub struct SourcesWatch {
    tables: Vec<(Table<Object>, KindOfKey)>,
}

impl SourcesWatch {
    pub fn start(watches: &Watches, args: &Args) -> Self {
        let within = |namespace: &str| Query::all(Kind::ConfigMap).within(namespace);
        let well_known = WELL_KNOWN.map(|(name, kind_of)| (within(SYSTEM).named(name), kind_of));
        let trusted = args.import_namespace.iter().map(String::as_str);
        let imports = [SYSTEM].into_iter().chain(trusted).map(|namespace| {
            let query = within(namespace).labelled(Some(&args.import_selector));
            (query, (|_| Some(FragmentKind::Import)) as KindOfKey)
        });
        let queries = well_known.into_iter().chain(imports);
        let tables = queries.map(|(query, kind_of)| (watches.table(query, Some), kind_of));
        Self {
            tables: tables.collect(),
        }
    }

    pub fn state(&self) -> WatchState {
        let states = self.tables.iter().map(|(table, _)| table.state());
        states.min().unwrap_or(WatchState::Listed)
    }

    /// Makes a fragment of each key, named `namespace/name/key`. Imports are ordered oldest first,
    /// so that a newer ConfigMap loses a conflict on every node, however long the node has run.
    pub fn fragments(&self) -> Vec<Fragment> {
        let mut fragments: Vec<Fragment> = Vec::new();
        let mut imported = Imported::default();
        for (table, kind_of) in &self.tables {
            let rows = table.rows();
            let mut maps: Vec<_> = rows.all().collect();
            maps.sort_by_key(|map| &map.metadata.creation_timestamp);
            for map in maps {
                for (key, text) in &map.data {
                    let name = format!("{}/{}/{key}", map.namespace(), map.name());
                    let Some(kind) = kind_of(key) else {
                        continue;
                    };
                    // One ConfigMap can be in several tables, such as by its name and by its label.
                    if fragments.iter().any(|earlier| earlier.name == name) {
                        continue;
                    }
                    fragments.push(imported.admit(name, kind, text));
                    // Only the first key over the limit is reported, because each report costs a
                    // metric series and an Event.
                    if imported.keys > Fragment::MAX_IMPORTS {
                        return fragments;
                    }
                }
            }
        }
        fragments
    }

    /// The ConfigMap that a fragment came from.
    pub fn origin(&self, fragment: &str) -> Option<::kube::api::ObjectMeta> {
        let (namespace, rest) = fragment.split_once('/')?;
        let (name, _key) = rest.split_once('/')?;
        self.tables.iter().find_map(|(table, _)| {
            let rows = table.rows();
            let map = rows.within(namespace).find(|map| map.name() == name);
            map.map(|map| map.metadata.clone())
        })
    }
}

/// How much of the limits on imports is used.
#[derive(Default)]
struct Imported {
    keys: usize,
    bytes: usize,
}

impl Imported {
    /// Counts an import against the limits. One that does not fit loses its text.
    fn admit(&mut self, name: String, mut kind: FragmentKind, mut text: &str) -> Fragment {
        if kind == FragmentKind::Import {
            self.keys += 1;
            if self.keys > Fragment::MAX_IMPORTS
                || self.bytes + text.len() > Fragment::MAX_IMPORTED_BYTES
            {
                (kind, text) = (FragmentKind::ExcessImport, "");
            }
            self.bytes += text.len();
        }
        let text = text.to_owned();
        Fragment { name, kind, text }
    }
}
