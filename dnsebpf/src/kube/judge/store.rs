//! Shows the watched policies to the model.

use super::packed::Packed;
use super::trust::Trust;
use crate::kube::footprint::Footprint;
use crate::kube::ruling::Ruling;
use crate::kube::table::Table;
use crate::policy::{Kind, Policy, Store};

pub const OVER_LIMIT: &str = "its namespace's objects are over a limit";

pub type PolicyTable = Table<StoredPolicy>;

#[derive(PartialEq)]
pub(crate) struct StoredPolicy(Packed<Policy>);

impl StoredPolicy {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self(Packed::new(policy))
    }

    fn unpack(&self) -> Policy {
        (self.0.unpack()).unwrap_or_else(|| Policy::unread("it is too complex"))
    }
}

/// A group can take fourteen times its packed size once the model has it, so that counts too.
impl Footprint for StoredPolicy {
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.unpack().bytes_in_use()
    }
}

#[derive(Clone)]
pub struct PolicyStore {
    pub tables: [PolicyTable; 2],
    pub kinds: Vec<(&'static Kind, Location)>,
    pub trust: Trust,
}

/// Where a kind's objects are: in a table, under the index of their watch.
#[derive(Clone)]
pub struct Location {
    pub table: PolicyTable,
    pub index: usize,
}

/// Equal for two stores that have the same contents.
#[derive(Clone, PartialEq)]
pub struct Revision([(u64, Option<Ruling>); 2]);

impl PolicyStore {
    pub fn revision(&self) -> Revision {
        Revision(self.tables.each_ref().map(|table| {
            let rows = table.rows();
            (rows.changes(), self.trust.doubt_about(&rows))
        }))
    }

    fn location(&self, kind: &Kind) -> Option<&Location> {
        let found = self.kinds.iter().find(|(known, _)| *known == kind);
        found.map(|(_, location)| location)
    }
}

impl Store for PolicyStore {
    fn namespaces(&self, kind: &Kind) -> Vec<String> {
        let Some(Location { table, index }) = self.location(kind) else {
            return Vec::new();
        };
        let rows = table.rows();
        let ids = rows.entries().filter(|(id, _)| id.watch == *index);
        let mut namespaces = Vec::from_iter(ids.map(|(id, _)| id.namespace));
        namespaces.dedup();
        namespaces.into_iter().map(str::to_owned).collect()
    }

    fn each(&self, kind: &Kind, namespace: &str, visit: &mut dyn FnMut(&str, Policy)) {
        let Some(Location { table, index }) = self.location(kind) else {
            return;
        };
        // The lock is not held while `visit` runs, since that may ask about other objects.
        let mut name = String::new();
        loop {
            let rows = table.rows();
            let Some((next, packed)) = rows.next_after(namespace, *index, &name) else {
                return;
            };
            let policy = packed.unpack();
            next.clone_into(&mut name);
            drop(rows);
            visit(&name, policy);
        }
    }

    fn gap(&self, kind: &Kind, namespace: Option<&str>) -> Option<String> {
        let Location { table, index } = self.location(kind)?;
        let rows = table.rows();
        let (_, query, progress) = rows.watches().find(|(it, ..)| it == index)?;
        if let Some(doubt) = self.trust.doubt(query, progress) {
            return doubt.detail;
        }
        let is_complete = match namespace {
            Some(namespace) => rows.is_complete(namespace),
            None => rows.is_wholly_complete(),
        };
        (!is_complete).then(|| OVER_LIMIT.to_owned())
    }
}
