//! `dnsebpf preview`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Connection, FromNode, node_table};
use crate::admin::client_filter::ClientFilter;
use crate::admin::protocol::Request;
use crate::admin::protocol::preview::{
    AskedDifference, ClientPreview, Estimate, PreviewReply, Sampling, Totals,
};
use crate::cli::wording::{elapsed, paragraphs, percent};
use crate::observe::directory::{Identity, PodName};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf preview
  dnsebpf preview --namespace shop
  dnsebpf preview --json | jq '.differences'")]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

/// One node's replies, or several nodes' added up.
#[derive(Default, Serialize)]
struct Report {
    /// The longest that a daemon has observed.
    seconds: f64,
    estimate: Estimate,
    queries_per_second: f64,
    spared_per_second: f64,
    unobserved: u64,
    sampling: Sampling,
    clients: Vec<FromNode<ClientPreview>>,
    differences: Vec<FromNode<AskedDifference>>,
}

pub fn run(Args { connection }: Args) -> Result<ExitCode> {
    let replies = connection.ask::<PreviewReply>(&Request::Preview)?;
    let filter = Filter {
        pod: connection.pod(),
        namespace: connection.namespace(),
    };
    let report = Report::of(replies, &filter);
    if let Some(wanted) = filter.describe() {
        ensure!(!report.clients.is_empty(), "there is no {wanted} here");
    }
    connection.print(&report, render)?;
    Ok(connection.exit_code())
}

#[derive(Default)]
struct Filter {
    pod: Option<String>,
    namespace: Option<String>,
}

impl Filter {
    fn describe(&self) -> Option<String> {
        let pod = (self.pod.as_ref()).map(|pod| format!("pod or interface called `{pod}`"));
        pod.or_else(|| {
            Some(format!(
                "pod of the namespace `{}`",
                self.namespace.as_ref()?
            ))
        })
    }

    fn admits(&self, client: &ClientPreview) -> bool {
        let identity = Identity {
            pod: client.pod.as_deref().map(PodName::new),
            interface: client.interface.clone(),
            addresses: client.addresses.clone(),
        };
        ClientFilter::new(self.pod.clone(), self.namespace.clone()).matches(Some(&identity), None)
    }
}

impl Report {
    /// Each node's totals come before its other replies.
    fn of(replies: Vec<FromNode<PreviewReply>>, filter: &Filter) -> Self {
        let (mut report, is_filtered) = (Self::default(), filter.describe().is_some());
        let mut seconds = 0.0;
        for FromNode { node, value } in replies {
            match value {
                PreviewReply::Totals(totals) => {
                    seconds = totals.seconds;
                    report.add_totals(&totals);
                    if !is_filtered {
                        report.add_estimate(totals.estimate, seconds);
                    }
                }
                PreviewReply::Client(value) if filter.admits(&value) => {
                    if is_filtered {
                        report.add_estimate(value.estimate, seconds);
                    }
                    report.clients.push(FromNode { node, value });
                }
                PreviewReply::Client(_) => {}
                PreviewReply::Difference(value) => {
                    report.differences.push(FromNode { node, value })
                }
            }
        }
        report.clients.sort_by_key(|FromNode { value, .. }| {
            (value.verdict.served, Reverse(value.estimate.queries))
        });
        (report.differences).sort_by_key(|it| Reverse(it.value.queries));
        report
    }

    fn add_totals(&mut self, totals: &Totals) {
        self.seconds = self.seconds.max(totals.seconds);
        self.unobserved += totals.unobserved;
        self.sampling += totals.sampling;
    }

    fn add_estimate(&mut self, estimate: Estimate, seconds: f64) {
        self.estimate += estimate;
        self.queries_per_second += estimate.queries as f64 / seconds;
        self.spared_per_second += estimate.spared as f64 / seconds;
    }
}

fn render(report: &Report) -> String {
    let headings = ["POD", ">QUERIES", ">HIT RATE", "WOULD BE"];
    let clients = node_table(headings, &report.clients, client_row);
    paragraphs([summary(report), clients, differences(report)])
}

fn summary(report: &Report) -> String {
    let (estimate, sampling, seconds) = (&report.estimate, &report.sampling, report.seconds as u64);
    let pods = || (report.clients.iter()).filter(|client| client.value.interface.is_some());
    let mut text = format!(
        "Observed: {} queries in {}, {:.1} a second\n\
         Served:   {} of {} pods, and {} of the queries\n\
         Hit rate: {} of those, by estimate\n\
         Spared:   {} queries to cluster DNS, {:.1} a second, or {}\n",
        estimate.queries,
        elapsed(seconds),
        report.queries_per_second,
        pods().filter(|pod| pod.value.verdict.served).count(),
        pods().count(),
        percent(estimate.served, estimate.queries),
        percent(estimate.hits, estimate.served),
        estimate.spared,
        report.spared_per_second,
        percent(estimate.spared, estimate.queries),
    );
    let _ = writeln!(
        text,
        "Compared: {} of {} recent questions, sampled at up to {} a second on a node",
        sampling.compared, sampling.questions, sampling.rate,
    );
    let caveats = [
        (
            sampling.undecided,
            "Still being compared, as the record may just have changed",
        ),
        (
            sampling.unanswered,
            "Comparisons put off, as cluster DNS did not reply",
        ),
        (
            sampling.unlisted,
            "Differences for which the list has no room",
        ),
        (
            sampling.forgotten,
            "Questions forgotten early, which lowers the estimate",
        ),
        (
            report.unobserved,
            "Packets that came too fast to be counted",
        ),
    ];
    for (count, what) in caveats.into_iter().filter(|(count, _)| *count > 0) {
        let _ = writeln!(text, "          {what}: {count}");
    }
    text
}

fn client_row(client: &ClientPreview) -> [String; 4] {
    let address = client.addresses.first().map(ToString::to_string);
    let name = (client.pod.clone().or(address)).or_else(|| client.interface.clone());
    let verdict = match client.bypassing_to {
        Some(server) => format!("bypassed: asks {server}"),
        None => client.verdict.ruling.to_string(),
    };
    [
        name.unwrap_or_else(|| "(the host)".to_owned()),
        client.estimate.queries.to_string(),
        percent(client.estimate.hits, client.estimate.served),
        verdict,
    ]
}

/// A difference that several nodes have found is shown once.
fn differences(report: &Report) -> String {
    let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for found in &report.differences {
        let it = &found.value.difference;
        let cause = (it.error.as_ref()).map_or(String::new(), |error| format!(": {error}"));
        let source = match it.answered_by.as_str() {
            "" => "no server block takes it",
            directive => directive,
        };
        let answers = format!(
            "  dnsebpf:     {} ({source}{cause})\n  cluster DNS: {}\n",
            it.dnsebpf, it.cluster_dns
        );
        (grouped.entry((&it.name, &it.qtype, answers)).or_default()).push(found);
    }
    let mut text = match (grouped.len(), report.sampling.compared) {
        (0, 0) => return String::new(),
        (0, _) => return "No answer has been found to differ from cluster DNS's.\n".to_owned(),
        _ => "These answers would differ:\n".to_owned(),
    };
    for ((name, qtype, answers), found) in grouped {
        let queries: u64 = found.iter().map(|it| it.value.queries).sum();
        let nodes = match (&found[0].node, found.len()) {
            (None, _) => String::new(),
            (Some(node), 1) => format!(", on {node}"),
            (Some(_), count) => format!(", on {count} nodes"),
        };
        let pod = &found[0].value.last_asked_by;
        let _ = write!(
            text,
            "\n{name} {qtype} (queries: {queries}{nodes}, last from {pod})\n{answers}"
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn replies_of(node: &str, seconds: f64) -> [FromNode<PreviewReply>; 4] {
        let estimate = |queries: u64| json!({"queries": queries, "served": queries, "hits": queries / 2, "spared": queries / 2});
        let client = |namespace: &str, queries| {
            json!({"client": {
                "pod": format!("{namespace}/{node}"), "interface": "veth", "addresses": [],
                "served": true, "reason": "allowed", "estimate": estimate(queries),
            }})
        };
        let lines = [
            json!({"totals": {
                "seconds": seconds, "estimate": estimate(100), "unobserved": 0,
                "sampling": Sampling { rate: 10, questions: 3, compared: 2, ..Sampling::default() },
            }}),
            client("shop", 20),
            client("bank", 60),
            json!({"difference": {
                "name": "db.test.", "type": "A", "answered_by": "hosts", "queries": 4,
                "dnsebpf": {"rcode": "NOERROR", "records": ["A 192.0.2.1"]},
                "cluster_dns": {"rcode": "NXDOMAIN", "records": []},
                "last_asked_by": "shop/web",
            }}),
        ];
        lines.map(|line| FromNode {
            node: Some(node.to_owned()),
            value: serde_json::from_value(line).unwrap(),
        })
    }

    fn report(filter: &Filter) -> Report {
        let replies = [replies_of("a", 10.0), replies_of("b", 50.0)];
        Report::of(Vec::from_iter(replies.into_iter().flatten()), filter)
    }

    #[test]
    fn nodes_add_up_each_at_its_own_rate_and_share_their_differences() {
        let text = render(&report(&Filter::default()));
        for expected in [
            "200 queries in 0h00m50s, 12.0 a second",
            "4 of 4 pods",
            "4 of 6 recent questions, sampled at up to 10 a second",
            "db.test. A (queries: 8, on 2 nodes, last from shop/web)\n  \
             dnsebpf:     A 192.0.2.1 (hosts)\n  cluster DNS: NXDOMAIN\n",
        ] {
            assert_eq!(text.matches(expected).count(), 1, "{expected}\n{text}");
        }
    }

    #[test]
    fn a_filter_narrows_the_figures_too() {
        let report = report(&Filter {
            namespace: Some("shop".into()),
            pod: None,
        });
        assert_eq!((report.clients.len(), report.estimate.queries), (2, 40));
    }
}
