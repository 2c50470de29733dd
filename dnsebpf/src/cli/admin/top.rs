//! `dnsebpf top`

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdout};
use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::{Connection, FromNode, node_table};
use crate::admin::protocol::Request;
use crate::admin::protocol::top::{
    Counts, SHORTEST_INTERVAL, Sort, TopFrame, TopReply, TopRequest, TopRow,
};
use crate::cli::output::clear_screen;
use crate::cli::wording::{latency_cell, percent};
use crate::config::parse_duration;

/// Each node sends this many rows at least, since a name that is far down on each may
/// be first in their sum.
const ROWS_TO_MERGE: usize = 100;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf top
  dnsebpf top --namespace shop --sort failures
  dnsebpf top --sort latency --interval 10s --count 1 --json")]
pub struct Args {
    /// What comes first
    #[arg(long, value_enum, value_name = "KEY", default_value_t)]
    sort: Sort,
    /// How long each view covers
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// How many pods, and how many names, to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    rows: usize,
    /// Stop after this many views
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (interval, connection) = (args.interval, &args.connection);
    let live = stdout().is_terminal() && args.count.is_none() && !connection.is_json();
    let after = if live { "" } else { "\n" };
    let activity = format!("Counting queries, {interval:?} at a time");
    let least_rows = if connection.is_json() {
        0
    } else {
        ROWS_TO_MERGE
    };
    let request = TopRequest {
        interval,
        rows: args.rows.max(least_rows),
        sort: Some(args.sort).filter(|&sort| sort != Sort::default()),
        pod: connection.pod(),
        namespace: connection.namespace(),
        may_be_absent: connection.filters_many_nodes(),
    };
    let is_filtered = request.pod.is_some() || request.namespace.is_some();
    let mut replies = connection.watch(&Request::Top(request), activity)?;
    for _ in 0..args.count.map_or(u64::MAX, NonZeroU64::get) {
        let Some(round) = replies.next_round(interval)? else {
            break;
        };
        let frames = round.into_iter().map(|it| it.map(|TopReply::Top(it)| it));
        let frames = Vec::from_iter(frames);
        if live {
            clear_screen()?;
        }
        if connection.is_json() {
            (frames.iter()).try_for_each(|frame| connection.print(frame, |_| String::new()))?;
        } else {
            let view = View::of(&frames, args.sort, args.rows);
            connection.print(&(), |()| view.render(is_filtered) + after)?;
        }
    }
    Ok(connection.exit_code())
}

fn interval(text: &str) -> Result<Duration, String> {
    let parsed = parse_duration(text).ok();
    let usable = parsed.filter(|interval| *interval >= SHORTEST_INTERVAL);
    usable.ok_or(format!(
        "expected a duration of at least {SHORTEST_INTERVAL:?}"
    ))
}

/// The nodes' frames, together. A pod is on one node, and a name is summed over all.
#[derive(Default)]
struct View {
    total: Tally,
    unattributed: Tally,
    pods: Vec<FromNode<(String, Tally)>>,
    names: Vec<FromNode<(String, Tally)>>,
}

/// The rate is kept beside the counts, since one node's frames may cover longer than another's.
#[derive(Clone, Copy, Default)]
struct Tally {
    counts: Counts,
    rate: f64,
}

impl Tally {
    fn add(&mut self, counts: &Counts, seconds: f64) {
        self.counts.add(counts);
        self.rate += counts.queries as f64 / seconds;
    }

    /// The greatest comes first.
    fn rank(&self, sort: Sort) -> (f64, f64) {
        let first = sort.key(&self.counts).0 as f64;
        match sort {
            Sort::Latency => (first, self.rate),
            _ => (
                first * self.rate / self.counts.queries.max(1) as f64,
                self.rate,
            ),
        }
    }
}

impl View {
    fn of(frames: &[FromNode<TopFrame>], sort: Sort, rows: usize) -> Self {
        let mut view = Self::default();
        let (mut pods, mut names) = (BTreeMap::<_, Tally>::new(), BTreeMap::<_, Tally>::new());
        for of_node in frames.chunk_by(|a, b| a.node == b.node) {
            let seconds = of_node.iter().map(|it| it.value.seconds).sum();
            for FromNode { node, value: frame } in of_node {
                view.total.add(&frame.total, seconds);
                let unattributed = Counts {
                    queries: frame.unattributed,
                    kernel_hits: frame.unattributed,
                    ..Counts::default()
                };
                view.unattributed.add(&unattributed, seconds);
                for TopRow { name, counts } in &frame.pods {
                    pods.entry((node.clone(), name.clone()))
                        .or_default()
                        .add(counts, seconds);
                }
                for TopRow { name, counts } in &frame.names {
                    names
                        .entry((None, name.clone()))
                        .or_default()
                        .add(counts, seconds);
                }
            }
        }
        [view.pods, view.names] = [pods, names].map(|tallies| {
            let mut list =
                Vec::from_iter(tallies.into_iter().map(|((node, name), tally)| FromNode {
                    node,
                    value: (name, tally),
                }));
            list.sort_by(|a, b| {
                let (a, b) = (a.value.1.rank(sort), b.value.1.rank(sort));
                b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1))
            });
            list.truncate(rows);
            list
        });
        view
    }

    fn render(&self, is_filtered: bool) -> String {
        let (mut total, mut rate) = (self.total.counts, self.total.rate);
        // Nothing shows whether they were the chosen pods'.
        if !is_filtered {
            total.add(&self.unattributed.counts);
            rate += self.unattributed.rate;
        }
        let mut text = match total.queries {
            0 => "No queries.\n".to_owned(),
            queries => format!(
                "{rate:.1} queries/s: {} kernel hits, {} misses, {} failed\n",
                percent(total.kernel_hits, queries),
                percent(total.misses, queries),
                percent(total.errors, queries),
            ),
        };
        let unattributed = self.unattributed.counts.queries;
        if unattributed > 0 {
            text += &format!("{unattributed} kernel hits came too fast to be listed below.\n");
        }
        for (title, rows) in [("POD", &self.pods), ("NAME", &self.names)] {
            if !rows.is_empty() {
                text += &format!("\n{}", self.section(title, rows));
            }
        }
        text
    }

    fn section(&self, title: &str, rows: &[FromNode<(String, Tally)>]) -> String {
        let headings = [
            ">QUERIES/S",
            ">KERNEL",
            ">MISSES",
            ">NXDOMAIN",
            ">FAILED",
            ">LATENCY",
            ">SLOWEST",
            title,
        ];
        node_table(headings, rows, |(name, Tally { counts, rate })| {
            let share = |part| percent(part, counts.queries);
            [
                format!("{rate:.1}"),
                share(counts.kernel_hits),
                share(counts.misses),
                share(counts.nxdomain),
                share(counts.errors),
                latency_cell(counts.mean_latency_us()),
                latency_cell(counts.slowest_us),
                name.clone(),
            ]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_keep_their_nodes_and_names_are_summed_before_they_are_ranked() {
        let row = |name: &str, queries, errors| TopRow {
            name: name.to_owned(),
            counts: Counts {
                queries,
                errors,
                ..Counts::default()
            },
        };
        let frame = |node: &str, errors| FromNode {
            node: Some(node.to_owned()),
            value: TopFrame {
                seconds: 2.0,
                total: row("", 100, errors + 3).counts,
                unattributed: 0,
                pods: vec![row(&format!("shop/{node}"), 100, errors + 3)],
                names: vec![row(node, 90, errors), row("shared.", 10, 3)],
            },
        };
        let text = View::of(&[frame("a", 4), frame("b", 5)], Sort::Failures, 1).render(false);
        let lines = Vec::from_iter(text.lines().map(|it| Vec::from_iter(it.split_whitespace())));
        let ends = |line: usize| (lines[line][0], *lines[line].last().unwrap());
        assert_eq!(
            [0, 2, 3, 5, 6].map(ends),
            [
                ("100.0", "failed"),
                ("NODE", "POD"),
                ("b", "shop/b"),
                ("QUERIES/S", "NAME"),
                ("10.0", "shared.")
            ]
        );

        // A node that had to wait for another has more frames, and the same rate.
        let view = View::of(
            &[frame("a", 4), frame("a", 4), frame("b", 5)],
            Sort::Failures,
            9,
        );
        assert_eq!((view.total.counts.queries, view.total.rate), (300, 100.0));
        let pods = view.pods.iter().map(|it| (&*it.value.0, it.value.1.rate));
        assert_eq!(Vec::from_iter(pods), [("shop/b", 50.0), ("shop/a", 50.0)]);
    }
}
