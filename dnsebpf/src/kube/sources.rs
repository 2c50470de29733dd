//! The ConfigMaps that configure us, in the order in which they merge.

use std::sync::Arc;

use ::kube::api::ObjectMeta;
use parking_lot::Mutex;

use super::args::{Args, SYSTEM};
use super::imports::Imports;
use super::limits::Allowance;
use super::object::Object;
use super::query::Query;
use super::resource::Kind;
use super::rights::Rights;
use super::table::{Table, WatchState, Watches};
use super::watch::Change;
use crate::config::{ApiFacts, Fragment, FragmentKind};

/// Says which kind of fragment a ConfigMap's key holds, or `None` if the key is not for us.
type KindOfKey = fn(&str) -> Option<FragmentKind>;

/// The ConfigMap and key of cluster DNS's own Corefile. It is read, but is not a source.
const COREDNS_COREFILE: (&str, &str) = ("coredns", "Corefile");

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
    well_known: [(Table<Object>, KindOfKey); WELL_KNOWN.len()],
    imports: Arc<Mutex<Imports>>,
    rights: Rights,
}

impl SourcesWatch {
    pub fn start(watches: &Watches, args: &Args) -> Self {
        let within = |namespace: &str| Query::all(Kind::ConfigMap).within(namespace);
        let well_known = WELL_KNOWN.map(|(name, kind_of)| {
            let keep_our_keys = move |mut map: Object| {
                map.data
                    .retain(|key, _| kind_of(key).is_some() || (name, &**key) == COREDNS_COREFILE);
                map.metadata.labels = None;
                Some(map)
            };
            let allowance = Allowance::for_small_watch("That ConfigMap is not read.");
            let query = within(SYSTEM).named(name);
            (watches.table(query, allowance, keep_our_keys), kind_of)
        });

        let mut namespaces = vec![SYSTEM];
        for namespace in &args.import_namespace {
            if !namespaces.contains(&namespace.as_str()) {
                namespaces.push(namespace);
            }
        }
        let imports = Arc::new(Mutex::new(Imports::new(namespaces.len())));
        for (index, namespace) in namespaces.into_iter().enumerate() {
            let query = within(namespace).labelled(Some(&args.import_selector));
            let (relists, imports) = (imports.lock().relist_requests(), imports.clone());
            watches.start(query, relists, move |mut change| {
                if let Change::Put(map) = &mut change {
                    drop_well_known_keys(map);
                }
                imports.lock().apply(index, change);
                true
            });
        }
        let reviewed = imports.clone();
        watches.review(move || reviewed.lock().review());
        Self {
            well_known,
            imports,
            rights: Rights::new(watches),
        }
    }

    pub fn state(&self) -> WatchState {
        let states = self.well_known.iter().map(|(table, _)| table.state());
        states.fold(self.imports.lock().state(), WatchState::min)
    }

    /// Makes a fragment of each key, named `namespace/name/key`.
    pub fn fragments(&self) -> Vec<Fragment> {
        let mut fragments = Vec::new();
        for (table, kind_of) in &self.well_known {
            for map in table.rows().all() {
                fragments.extend(map.data.iter().filter_map(|(key, text)| {
                    Some(Fragment {
                        name: format!("{SYSTEM}/{}/{key}", map.name()),
                        kind: kind_of(key)?,
                        text: text.clone(),
                    })
                }));
            }
        }
        fragments.extend(self.imports.lock().fragments());
        fragments
    }

    /// `None` while the rights that `fragments` need are being asked for.
    pub fn facts(&self, fragments: &[Fragment]) -> Option<ApiFacts> {
        let (name, key) = COREDNS_COREFILE;
        let corefile = self.well_known.iter().find_map(|(table, _)| {
            let rows = table.rows();
            let map = rows.all().find(|map| map.name() == name)?;
            map.data.get(key).cloned()
        });
        Some(ApiFacts {
            coredns_corefile: corefile.unwrap_or_default(),
            forbidden: self.rights.forbidden(fragments)?,
        })
    }

    /// The ConfigMap that a fragment came from.
    pub fn origin(&self, fragment: &str) -> Option<ObjectMeta> {
        let (namespace, rest) = fragment.split_once('/')?;
        let (name, _key) = rest.split_once('/')?;
        let well_known = self.well_known.iter().find_map(|(table, _)| {
            let rows = table.rows();
            let map = rows.within(namespace).find(|map| map.name() == name);
            map.map(|map| map.metadata.clone())
        });
        well_known.or_else(|| self.imports.lock().metadata(namespace, name))
    }
}

/// A well-known ConfigMap may have the label too. Only its other keys are then imports.
fn drop_well_known_keys(map: &mut Object) {
    for (name, kind_of) in WELL_KNOWN {
        if (map.namespace(), map.name()) == (SYSTEM, name) {
            map.data.retain(|key, _| kind_of(key).is_none());
        }
    }
}
