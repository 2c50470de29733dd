//! `dnsebpf failures`

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::wall_clock::WallClock;
use super::{Connection, FromNode, node_table};
use crate::admin::protocol::Request;
use crate::admin::protocol::failures::{
    Coverage, FailureGroup, FailuresReply, FailuresRequest, Since,
};
use crate::cli::output;
use crate::cli::wording::{counted, latency_cell, paragraphs};
use crate::observe::Trouble;

const DEFAULT_ROWS: usize = 40;
/// With more nodes than this, a note on their histories counts them and names only the worst.
const MAX_NAMED_NODES: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf failures
  dnsebpf failures --namespace shop --since 14:00
  dnsebpf failures --pod shop/web-0 --name corp.example --since 10m --json")]
pub struct Args {
    /// A duration, a local time of day such as 14:00, or a date and time as in RFC 3339
    #[arg(long, value_name = "WHEN", default_value = "1h", allow_hyphen_values = true,
        value_parser = |text: &str| WallClock::now().parse_since(text))]
    since: Since,
    /// Only this name and the names below it
    #[arg(long)]
    name: Option<String>,
    /// How many groups to show, the largest first [default: 40, and all in JSON]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Default, Serialize)]
struct Report {
    failures: Vec<FromNode<FailureGroup>>,
    /// How many groups `--rows` left out.
    omitted: usize,
    /// One for each node.
    histories: Vec<FromNode<Coverage>>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let connection = &args.connection;
    let (pod, namespace) = (connection.pod(), connection.namespace());
    let selection = match (&pod, &namespace) {
        (Some(pod), _) => format!("pod or interface called `{pod}`"),
        (None, Some(namespace)) => format!("pod in the namespace `{namespace}`"),
        (None, None) => "pod".to_owned(),
    };
    let request = Request::Failures(FailuresRequest {
        since: args.since,
        name: args.name,
        pod,
        namespace,
    });
    let mut report = Report::of(connection.ask(&request)?);
    if !report.histories().any(|it| it.knows_selection) {
        let absence = format!("there is no {selection}, neither now nor in the history");
        // A silent node may be the one that has it.
        ensure!(!connection.silent_nodes().is_empty(), absence);
        output::note(format_args!("On the nodes that replied {absence}."));
    }
    let clock = WallClock::now();
    let notes = report.summary(&clock) + &report.reach(&clock) + &report.gaps(&clock);
    if let Some(rows) = (args.rows).or((!connection.is_json()).then_some(DEFAULT_ROWS)) {
        report.omitted = report.failures.len().saturating_sub(rows);
        report.failures.truncate(rows);
    }
    connection.print(&report, |report| paragraphs([notes, report.table(&clock)]))?;
    Ok(connection.exit_code())
}

impl Report {
    fn of(replies: Vec<FromNode<FailuresReply>>) -> Self {
        let mut report = Self::default();
        for FromNode { node, value } in replies {
            match value {
                FailuresReply::History(value) => report.histories.push(FromNode { node, value }),
                FailuresReply::Failure(value) => report.failures.push(FromNode { node, value }),
            }
        }
        (report.failures).sort_by_cached_key(|FromNode { value, .. }| {
            (Reverse(value.count), value.pod.clone(), value.name.clone())
        });
        report
    }

    fn groups(&self) -> impl Iterator<Item = &FailureGroup> {
        self.failures.iter().map(|group| &group.value)
    }

    fn summary(&self, clock: &WallClock) -> String {
        let since = self.histories.first().map_or(0.0, |it| it.value.since);
        let since = format!("{} {}", clock.show(since), clock.zone_name());
        if self.failures.is_empty() {
            return format!(
                "No query failed, was refused or was slow since {since}.\n\
                 NXDOMAIN is not a failure: `dnsebpf trace --rcode NXDOMAIN` shows it.\n"
            );
        }
        let kinds = [
            (Some(Trouble::Failed), "failed"),
            (Some(Trouble::Refused), "refused"),
            (Some(Trouble::Slow), "slow"),
            (None, "handed back to the fallback"),
        ];
        let counts = kinds.into_iter().filter_map(|(kind, word)| {
            let groups = (self.groups()).filter(|it| (!it.handed_back).then_some(it.kind) == kind);
            let count: u64 = groups.map(|group| group.count).sum();
            (count > 0).then(|| format!("{count} {word}"))
        });
        let owners = self.failures.iter().map(|it| (&it.node, &it.value.pod));
        let pods = counted(BTreeSet::from_iter(owners).len(), "pod");
        let counts = Vec::from_iter(counts).join(", ");
        format!("Since {since}, in {pods}: {counts}.\n")
    }

    fn histories(&self) -> impl Iterator<Item = &Coverage> {
        self.histories.iter().map(|history| &history.value)
    }

    /// How far back the histories reach.
    fn reach(&self, clock: &WallClock) -> String {
        let is_short = |it: &&FromNode<Coverage>| it.value.begins > it.value.since;
        let mut short = Vec::from_iter(self.histories.iter().filter(is_short));
        if short.is_empty() {
            let begins = self.histories().map(|it| it.begins).fold(0.0, f64::max);
            return format!("The history reaches back to {}.\n", clock.show(begins));
        }
        short.sort_by(|a, b| b.value.begins.total_cmp(&a.value.begins));
        let mut text = String::new();
        for FromNode { node, value } in short.iter().take(MAX_NAMED_NODES) {
            let place = node.as_ref().map(|node| format!(" of {node}"));
            text += &format!(
                "The history{} reaches back only to {}, when the daemon started.\n",
                place.unwrap_or_default(),
                clock.show(value.begins)
            );
        }
        if let more @ 1.. = short.len().saturating_sub(MAX_NAMED_NODES) {
            text += &format!("It begins late on {more} more of the nodes: --json lists them.\n");
        }
        text
    }

    /// What the histories lack.
    fn gaps(&self, clock: &WallClock) -> String {
        let mut text = String::new();
        let ends = self.histories().filter_map(|it| it.dropped_until);
        if let Some(until) = ends.reduce(f64::max) {
            text += &format!(
                "For lack of room, {} queries up to {} were dropped from it, in all namespaces \
                 together.\n",
                self.histories().map(|it| it.dropped).sum::<u64>(),
                clock.show(until)
            );
        }
        if let unserved @ 1.. = self.histories().map(|it| it.unserved_pods).sum() {
            text += &format!(
                "It lacks the queries of {} that dnsebpf does not serve: `dnsebpf status` says why.\n",
                counted(unserved, "pod")
            );
        }
        // Nothing tells which they were, so they may be all that a pod had of a failure.
        if let lost @ 1.. = self.histories().map(|it| it.lost_kernel_hits).sum::<u64>() {
            text += &format!(
                "Since it began, {lost} kernel hits came too fast to be recorded. Any failures \
                 from the cache among them are missing.\n"
            );
        }
        text
    }

    fn table(&self, clock: &WallClock) -> String {
        let headings = [
            ">COUNT", "FIRST", "LAST", "POD", "NAME", "TYPES", "RESULT", ">SLOWEST", "CAUSE",
        ];
        let table = node_table(headings, &self.failures, |group| {
            let result = match (&group.rcode, group.kind) {
                _ if group.handed_back => "handed back",
                (_, Trouble::Slow) => "slow",
                (Some(rcode), _) => rcode,
                (None, _) => "no reply",
            };
            let about = if group.approximate { "~" } else { "" };
            [
                format!("{about}{}", group.count),
                format!("{about}{}", clock.show(group.first)),
                clock.show(group.last),
                group.pod.clone(),
                group.name.clone(),
                group.types.join(","),
                result.to_owned(),
                latency_cell(group.slowest_us),
                group.cause.clone(),
            ]
        });
        match self.omitted {
            0 => table,
            more => format!("{table}{more} more are left out: raise --rows.\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nodes_share_one_table_and_each_short_history_is_named() {
        let history = |begins: u32, dropped: u32| {
            json!({"history": {"since": 500, "begins": begins, "dropped": dropped,
                "dropped_until": (dropped > 0).then_some(700), "lost_kernel_hits": 0,
                "unserved_pods": 1, "knows_selection": true}})
        };
        let failure = |pod: &str, count: u32, handed_back: bool| {
            json!({"failure": {"pod": pod, "name": "a.test.", "types": ["A"], "kind": "failed",
                "rcode": (!handed_back).then_some("SERVFAIL"), "handed_back": handed_back,
                "cause": "why", "cached": false, "count": count, "approximate": handed_back,
                "first": 800, "last": 900, "slowest_us": 0}})
        };
        let replies = [
            ("one", history(100, 0)),
            ("one", failure("shop/a", 3, false)),
            ("two", history(600, 12)),
            ("two", failure("shop/b", 7, true)),
        ];
        let report = Report::of(Vec::from(replies.map(|(node, reply)| FromNode {
            node: Some(node.to_owned()),
            value: serde_json::from_value(reply).unwrap(),
        })));
        let clock = WallClock::now();
        let summary = report.summary(&clock);
        assert!(summary.ends_with("in 2 pods: 3 failed, 7 handed back to the fallback.\n"));
        let gaps = report.reach(&clock) + &report.gaps(&clock);
        assert!(gaps.contains("2 pods that dnsebpf does not serve"));
        assert!(gaps.starts_with("The history of two reaches back only to"));
        assert!(gaps.contains("12 queries up to") && !gaps.contains("of one"));
        let table = report.table(&clock);
        let starts = table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace().take(2)));
        let expected = [["NODE", "COUNT"], ["two", "~7"], ["one", "3"]];
        assert_eq!(Vec::from_iter(starts), expected);
    }

    #[test]
    fn lost_kernel_hits_are_told_even_if_no_failure_is_shown() {
        let history = json!({"history": {"since": 500, "begins": 100, "dropped": 0,
            "lost_kernel_hits": 9, "unserved_pods": 0, "knows_selection": true}});
        let value = serde_json::from_value(history).unwrap();
        let report = Report::of(vec![FromNode { node: None, value }]);
        assert!(report.gaps(&WallClock::now()).contains("9 kernel hits"));
    }
}
