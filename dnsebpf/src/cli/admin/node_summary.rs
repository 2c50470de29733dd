//! `dnsebpf status` for several nodes: a row for each, and their problems below.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::status_tables::describe_state;
use super::{Connection, FromNode};
use crate::admin::status::FullStatus;
use crate::cli::escape;
use crate::cli::output::table;
use crate::cli::wording::{first_few, percent};

const HEADINGS: [&str; 10] = [
    "NODE", "STATE", "VERSION", ">UP", ">SERVED", ">QUERIES", ">KERNEL", ">MISSES", ">ENTRIES",
    "PROBLEMS",
];
/// The table has the rest.
const NODES_NAMED: usize = 5;
const MESSAGES_SHOWN: usize = 10;

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Status(&'a FromNode<FullStatus>),
    Silent { node: &'a str, error: &'a str },
}

pub fn print(connection: &Connection, statuses: &[FromNode<FullStatus>]) -> Result<()> {
    let silent = connection.silent_nodes();
    let mut entries = Vec::from_iter(statuses.iter().map(Entry::Status));
    entries.extend(
        silent
            .iter()
            .map(|(node, error)| Entry::Silent { node, error }),
    );
    connection.print(&entries, |_| render(statuses, &silent))
}

fn render(statuses: &[FromNode<FullStatus>], silent: &BTreeMap<String, String>) -> String {
    let mut rows = Vec::from_iter(statuses.iter().map(row));
    rows.extend(silent.keys().map(|node| {
        let mut row = HEADINGS.map(|_| String::new());
        (row[0], row[1]) = (node.clone(), "no reply".to_owned());
        row
    }));
    rows.sort();
    table(HEADINGS, rows) + &problems(statuses)
}

fn row(FromNode { node, value }: &FromNode<FullStatus>) -> [String; 10] {
    let (status, queries) = (&value.base, &value.base.queries);
    let total = queries.total();
    let served = value.pods.iter().filter(|pod| pod.verdict.served).count();
    let kinds = BTreeSet::from_iter(status.problems.iter().map(|problem| problem.kind.as_str()));
    [
        node.clone().unwrap_or_default(),
        describe_state(value),
        status.version.clone(),
        age(status.uptime_seconds),
        match value.pods.len() {
            0 => String::new(),
            pods => format!("{served}/{pods}"),
        },
        total.to_string(),
        percent(queries.kernel_hits, total),
        percent(queries.misses, total),
        status.cache.entries.to_string(),
        Vec::from_iter(kinds).join(","),
    ]
}

fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// A message comes once for all the nodes that have it, and a remedy once for all its messages.
fn problems(statuses: &[FromNode<FullStatus>]) -> String {
    let mut remedies = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for FromNode { node, value } in statuses {
        for problem in &value.base.problems {
            let messages = remedies
                .entry((&problem.kind, &problem.remedy))
                .or_default();
            let nodes = messages.entry(problem.message.trim_end()).or_default();
            nodes.extend(node.as_deref());
        }
    }
    let mut text = String::new();
    for ((_, remedy), messages) in remedies {
        text.push('\n');
        for (message, nodes) in messages.iter().take(MESSAGES_SHOWN) {
            let nodes = first_few(nodes, NODES_NAMED, ", ");
            let message = message.replace('\n', "\n         ");
            let _ = writeln!(text, "Problem: on {nodes}: {message}");
        }
        if messages.len() > MESSAGES_SHOWN {
            let more = messages.len() - MESSAGES_SHOWN;
            let _ = writeln!(text, "         and {more} more like these");
        }
        let _ = writeln!(text, "Remedy:  {}", escape::line(remedy));
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_problem_that_nodes_share_is_told_once() {
        let status = |n: u32| {
            let message = if n == 9 { "B is down" } else { "A is down" };
            let status = json!({
                "version": "1", "uptime_seconds": 7200, "state": "serving", "addresses": [],
                "queries": {"kernel_hits": 3, "userspace_hits": 0, "misses": 1},
                "cache": {"entries": 1, "bytes": 0, "budget_bytes": 0},
                "interfaces": [], "upstreams": [], "sources": [],
                "problems": [{"kind": "down", "message": message, "remedy": "Start it."}],
            });
            let (node, value) = (
                Some(format!("n{n}")),
                serde_json::from_value(status).unwrap(),
            );
            FromNode { node, value }
        };
        let silent = BTreeMap::from([("n0".to_owned(), "gone".to_owned())]);
        let text = render(&Vec::from_iter((1..=9).map(status)), &silent);
        let (table, problems) = text.split_once("\n\n").unwrap();
        let row = |n| Vec::from_iter(table.lines().nth(n).unwrap().split_whitespace()).join(" ");
        assert_eq!(row(1), "n0 no reply - - - - - - - -");
        assert_eq!(row(2), "n1 serving 1 2h - 4 75.0% 25.0% 1 down");
        let expected = "Problem: on n1, n2, n3, n4, n5 and 3 more: A is down\n\
                        Problem: on n9: B is down\nRemedy:  Start it.\n";
        assert_eq!(problems, expected);
    }
}
