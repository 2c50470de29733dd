//! The ConfigMaps that configure us, in the order in which they merge.

use super::args::{Args, SYSTEM};
use super::object::{Kind, Object};
use super::table::{Standing, Table, Watches};
use super::watch::Query;
use crate::config::{Fragment, FragmentKind};

/// Which keys of a ConfigMap we read, and as what.
type Reading = fn(&str) -> Option<FragmentKind>;

const WELL_KNOWN: [(&str, Reading); 4] = [
    ("dnsebpf", |key| {
        (key == "Corefile").then_some(FragmentKind::Corefile)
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
    ("coredns", |key| {
        (key == "NodeHosts").then_some(FragmentKind::Hosts)
    }),
];

pub struct SourcesWatch {
    tables: Vec<(Table<Object>, Reading)>,
}

impl SourcesWatch {
    pub fn start(watches: &Watches, args: &Args) -> Self {
        let within = |namespace: &str| Query::all(Kind::ConfigMap).within(namespace);
        let well_known = WELL_KNOWN.map(|(name, reading)| (within(SYSTEM).named(name), reading));
        let trusted = args.import_namespace.iter().map(String::as_str);
        let imports = [SYSTEM].into_iter().chain(trusted).map(|namespace| {
            let query = within(namespace).labelled(Some(&args.import_selector));
            (query, (|_| Some(FragmentKind::Import)) as Reading)
        });
        let queries = well_known.into_iter().chain(imports);
        let tables = queries.map(|(query, reading)| (watches.table(query, Some), reading));
        Self {
            tables: tables.collect(),
        }
    }

    pub fn standing(&self) -> Standing {
        let standings = self.tables.iter().map(|(table, _)| table.standing());
        standings.min().unwrap_or(Standing::Listed)
    }

    /// Each key is a fragment, named `namespace/name/key`. Among imports the oldest comes first, so
    /// that a newcomer loses a conflict on a new node as it does on the others.
    pub fn fragments(&self) -> Vec<Fragment> {
        let mut fragments: Vec<Fragment> = Vec::new();
        let mut imported = Imported::default();
        for (table, reading) in &self.tables {
            let rows = table.rows();
            let mut maps: Vec<_> = rows.all().collect();
            maps.sort_by_key(|map| &map.metadata.creation_timestamp);
            for map in maps {
                for (key, text) in &map.data {
                    let name = format!("{}/{}/{key}", map.namespace(), map.name());
                    let is_new = || fragments.iter().all(|earlier| earlier.name != name);
                    let Some(kind) = reading(key).filter(|_| is_new()) else {
                        continue;
                    };
                    fragments.push(imported.admit(name, kind, text));
                    // One report stands for all further keys: each would be a metric and an Event.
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
