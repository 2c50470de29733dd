//! A reply together with the node that sent it.

use serde::Serialize;

use crate::cli::output::table;

/// In JSON it is the value, which must be a struct, with a `node` field if there is a node.
#[derive(Clone, Debug, Serialize)]
pub struct FromNode<T> {
    /// Absent for the local daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(flatten)]
    pub value: T,
}

impl<T> FromNode<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> FromNode<U> {
        FromNode {
            node: self.node,
            value: change(self.value),
        }
    }
}

/// A [`table`] that starts with a NODE column if the items have nodes.
pub fn node_table<'a, T, R: Into<Vec<String>>>(
    headings: impl AsRef<[&'a str]>,
    items: &[FromNode<T>],
    row: impl Fn(&T) -> R,
) -> String {
    let has_nodes = items.iter().any(|item| item.node.is_some());
    let first = has_nodes.then_some("NODE");
    let headings = Vec::from_iter(first.iter().chain(headings.as_ref()).copied());
    let rows = items.iter().map(|item| {
        let node = has_nodes.then(|| item.node.clone().unwrap_or_default());
        Vec::from_iter(node.into_iter().chain(row(&item.value).into()))
    });
    table(headings, rows)
}
