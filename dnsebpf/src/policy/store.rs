//! How the model gets at the objects.

use super::form::{Definition, Policy};
use super::kinds::Kind;

/// The objects that the watches hold. Cluster-wide ones are in the namespace "". A kind that the
/// cluster does not have has no objects and no gap.
pub trait Store {
    /// The namespaces in which a kind has objects, each once.
    fn namespaces(&self, kind: &Kind) -> Vec<String>;

    /// Calls `visit` with the name and policy of each of a namespace's objects.
    fn each(&self, kind: &Kind, namespace: &str, visit: &mut dyn FnMut(&str, Policy));

    /// Why some of a kind's objects in a namespace, or with `None` in any, may be missing or
    /// outdated. It is a clause, such as "we may not list tiers.crd.antrea.io".
    fn gap(&self, kind: &Kind, namespace: Option<&str>) -> Option<String>;
}

/// Names an object.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub kind: &'a Kind,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Source<'_> {
    /// As in `Kind.group namespace/name`.
    pub fn describe(self) -> String {
        let Kind { name, group, .. } = self.kind;
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        format!("{name}.{group} {}{separator}{}", self.namespace, self.name)
    }
}

/// Visits the objects of supporting kinds, in the namespaces that have no gap.
/// The error is why one could not be read.
pub fn each_definition(
    store: &dyn Store,
    kinds: impl Iterator<Item = &'static Kind>,
    mut visit: impl FnMut(Source, Result<Definition, String>),
) {
    for kind in kinds {
        let mut namespaces = store.namespaces(kind);
        namespaces.retain(|namespace| store.gap(kind, Some(namespace)).is_none());
        for namespace in &namespaces {
            store.each(kind, namespace, &mut |name, policy| {
                let why = policy.sections.into_iter().find_map(|it| it.unread);
                let source = Source {
                    kind,
                    namespace,
                    name,
                };
                visit(source, policy.defines.ok_or(why.unwrap_or_default()));
            });
        }
    }
}
