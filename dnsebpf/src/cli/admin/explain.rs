//! `dnsebpf explain`

use std::fmt::Write;
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Connection, FromNode};
use crate::admin::protocol::Request;
use crate::admin::protocol::explain::{
    Answerer, Asker, ClusterDnsAnswer, ExplainReply, ExplainRequest, Libc, Lookup, Step,
};
use crate::cli::escape;
use crate::cli::output::table;
use crate::config::{Citation, parse_record_type};
use crate::wire::RecordType;

/// A longer line of configuration is cut short, except in JSON.
const MAX_LINE_CHARS: usize = 64;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It changes nothing in the cache, and counts as no pod's query.

Examples:
  dnsebpf explain db --pod shop/web           A short name, along that pod's search list
  dnsebpf explain db.corp.example. AAAA       With the final dot, only that name
  dnsebpf explain 10.96.0.10                  The name of an address
  dnsebpf explain db.corp.example. --all-nodes"
)]
pub struct Args {
    /// A name as an application would give it, or an address
    name: String,
    /// The type of record [default: A, or PTR for an address]
    #[arg(value_name = "TYPE", value_parser = parse_record_type)]
    qtype: Option<u16>,
    /// The address that the pod asks [default: the one that its Pod names, or else the ClusterIP]
    #[arg(long, value_name = "IP")]
    nameserver: Option<IpAddr>,
    /// Whose rules the search list follows. Alpine has musl
    #[arg(long, value_enum, default_value = "glibc")]
    libc: Libc,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    asker: Asker,
    lookups: Vec<Lookup>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let connection = &args.connection;
    let (name, usual_type) = match args.name.parse::<IpAddr>() {
        Ok(ip) => (
            hickory_proto::rr::Name::from(ip).to_ascii(),
            RecordType::PTR,
        ),
        Err(_) => (args.name, RecordType::A),
    };
    let request = Request::Explain(ExplainRequest {
        name,
        qtype: args.qtype.unwrap_or(usual_type.into()),
        pod: connection.pod(),
        namespace: connection.namespace(),
        server: args.nameserver,
        libc: args.libc,
    });
    let mut all: Vec<FromNode<Explanation>> = Vec::new();
    for FromNode { node, value } in connection.ask(&request)? {
        match value {
            ExplainReply::Asker(asker) => {
                let lookups = Vec::new();
                let value = Explanation { asker, lookups };
                all.push(FromNode { node, value });
            }
            ExplainReply::Lookup(lookup) => {
                let latest = all.last_mut().context("the daemon's reply is malformed")?;
                latest.value.lookups.push(*lookup);
            }
        }
    }
    match &all[..] {
        [local] if local.node.is_none() => connection.print(local, |it| it.value.render())?,
        _ => connection.print(&all, |all| render_nodes(all))?,
    }
    Ok(connection.exit_code())
}

/// Nodes that agree share a section, which has the first one's cache and times.
fn render_nodes(all: &[FromNode<Explanation>]) -> String {
    let mut groups: Vec<(&Explanation, Vec<&str>)> = Vec::new();
    for FromNode { node, value } in all {
        let node = node.as_deref().unwrap_or_default();
        match groups.iter_mut().find(|(it, _)| it.agrees_with(value)) {
            Some((_, nodes)) => nodes.push(node),
            None => groups.push((value, vec![node])),
        }
    }
    groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    let section = |(explanation, nodes): &(&Explanation, Vec<&str>)| {
        let others = match &nodes[1..] {
            [] => String::new(),
            others => format!(", with the same answers on {}", others.join(", ")),
        };
        format!("On {}{others}:\n{}", nodes[0], explanation.render())
    };
    Vec::from_iter(groups.iter().map(section)).join("\n")
}

impl Explanation {
    fn agrees_with(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Lookup, &Lookup)| {
            (&a.name, &a.answer, a.cluster_dns.answer())
                == (&b.name, &b.answer, b.cluster_dns.answer())
                && cited_lines(a).eq(cited_lines(b))
        };
        self.asker == other.asker
            && self.lookups.len() == other.lookups.len()
            && self.lookups.iter().zip(&other.lookups).all(is_same)
    }

    fn render(&self) -> String {
        let mut text = self.introduction();
        if self.lookups.len() > 1 {
            let rows = self.lookups.iter().map(|lookup| {
                let theirs = match (lookup.cluster_dns.answer(), lookup.differs) {
                    (Some(theirs), Some(true)) => theirs.to_string(),
                    (Some(_), _) => "the same".to_owned(),
                    (None, _) => "no reply".to_owned(),
                };
                [lookup.name.clone(), lookup.answer.to_string(), theirs].map(fitted_to_column)
            });
            text += "\n";
            text += &table(["NAME TRIED", "DNSEBPF", "CLUSTER DNS"], rows);
        }
        for lookup in self.worth_detail() {
            let _ = writeln!(text, "\n{} {}", lookup.name, lookup.qtype);
            let rows = lookup.steps.iter().flat_map(rows_of);
            text += &table(["DIRECTIVE", "SOURCE", "EFFECT"], rows);
            text += &self.answers(lookup);
        }
        text
    }

    fn introduction(&self) -> String {
        let asker = &self.asker;
        let (pod, server) = (asker.pod.as_deref().unwrap_or("A pod"), asker.server);
        let mut text = format!("{pod} asks {server}, and is {}.\n", asker.verdict);
        text += match asker.answered_by {
            Answerer::Dnsebpf => "",
            Answerer::ClusterDns => "So its queries go on to cluster DNS, whose answer it gets.\n",
            Answerer::OtherServer => "So it gets that server's answer, which is not shown.\n",
        };
        if self.lookups.len() > 1 {
            let (search, ndots) = (asker.search.join(" "), asker.ndots);
            let _ = writeln!(text, "It searches {search}, with ndots:{ndots}.");
        }
        text.extend(asker.notes.iter().map(|note| format!("{note}\n")));
        text
    }

    /// The look-up that ends the search, and any before it but a denial that cluster DNS gives too.
    fn worth_detail(&self) -> impl Iterator<Item = &Lookup> {
        let is_plain = |it: &Lookup| it.answer.rcode == "NXDOMAIN" && it.differs != Some(true);
        let has_records = |it: &&Lookup| !it.answer.records.is_empty();
        // With no answer, the name as it was given tells most. It is the shortest.
        let last = self.lookups.last().filter(has_records);
        let main = last.or(self.lookups.iter().min_by_key(|it| it.name.len()));
        let is_main = move |it: &Lookup| main.is_some_and(|main| std::ptr::eq(it, main));
        (self.lookups.iter()).filter(move |it| is_main(it) || !is_plain(it))
    }

    fn answers(&self, lookup: &Lookup) -> String {
        let mut ours = lookup.answer.to_string();
        ours.extend(lookup.ttl.map(|ttl| format!(", TTL {ttl}")));
        ours.extend(lookup.error.iter().map(|error| format!(": {error}")));
        if self.asker.answered_by != Answerer::Dnsebpf {
            ours += " (if the pod were served)";
        }
        let theirs = match &lookup.cluster_dns {
            ClusterDnsAnswer::Error(error) => format!("no answer: {error}"),
            ClusterDnsAnswer::Reply {
                answer,
                server,
                latency_us,
            } => {
                let milliseconds = *latency_us as f64 / 1000.0;
                let verdict = match lookup.differs {
                    Some(true) => "which differs",
                    _ => "the same",
                };
                format!("{answer}, {verdict} ({server}, {milliseconds:.1} ms)")
            }
        };
        let [ours, theirs] = [ours, theirs].map(|text| escape::line(&text));
        format!("dnsebpf:     {ours}\ncluster DNS: {theirs}\n")
    }
}

/// Those of the cache are left out, since it acts differently on a hit.
fn cited_lines(lookup: &Lookup) -> impl Iterator<Item = &Citation> {
    let steps = lookup.steps.iter().filter(|it| it.directive != "cache");
    steps.flat_map(|step| &step.lines)
}

/// A row for each line that the step cites. The first has its effect.
fn rows_of(step: &Step) -> Vec<[String; 3]> {
    let indent = "  ".repeat(step.depth.into());
    let row = |(index, cited): (usize, &Citation)| {
        let is_named = cited.text.split(' ').next() == Some(&step.directive);
        let name = if is_named { "" } else { &step.directive };
        let text = format!("{name} {}", cited.text);
        let number = cited.line.map(|line| format!(":{line}"));
        let effect = if index == 0 { &step.effect } else { " " };
        [
            fitted_to_column(format!("{indent}{}", text.trim_start())),
            format!("{}{}", cited.source, number.unwrap_or_default()),
            effect.to_owned(),
        ]
    };
    if step.lines.is_empty() {
        let name = format!("{indent}{}", step.directive);
        return vec![[name, String::new(), step.effect.clone()]];
    }
    step.lines.iter().enumerate().map(row).collect()
}

fn fitted_to_column(text: String) -> String {
    if text.chars().count() <= MAX_LINE_CHARS {
        return text;
    }
    String::from_iter(text.chars().take(MAX_LINE_CHARS - 3)) + "..."
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn on(node: &str, line: u32, cache: &str) -> FromNode<Explanation> {
        let cited = |text| json!([{"source": "ns/map/key", "line": line, "text": text}]);
        let answer = json!({"rcode": "NOERROR", "records": ["TXT a\u{1b}\nb"]});
        let asker = json!({
            "server": "10.96.0.10", "answered_by": "dnsebpf", "verdict": "served",
            "search": [], "ndots": 5, "notes": [],
        });
        let lookups = json!([{
            "name": "a.test.", "type": "TXT", "answer": answer, "cluster_dns": {"error": "refused"},
            "steps": [
                {"directive": "cache", "depth": 0, "effect": cache, "lines": []},
                {"directive": "template", "depth": 0, "effect": "answers", "lines": cited("template")},
            ],
        }]);
        let value = Explanation {
            asker: serde_json::from_value(asker).unwrap(),
            lookups: serde_json::from_value(lookups).unwrap(),
        };
        let node = Some(node.to_owned());
        FromNode { node, value }
    }

    #[test]
    fn nodes_share_a_section_unless_their_answers_or_lines_differ() {
        let text = render_nodes(&[on("a", 7, "miss"), on("b", 2, "miss"), on("c", 2, "hit")]);
        let headings = Vec::from_iter(text.lines().filter(|line| line.starts_with("On ")));
        assert_eq!(headings, ["On b, with the same answers on c:", "On a:"]);
        assert!(text.contains(r"TXT a\027\010b"), "{text}");
    }
}
