//! `dnsebpf trace`

use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::{Connection, FromNode};
use crate::admin::protocol::Request;
use crate::admin::protocol::trace::{BATCH_INTERVAL, TraceReply, TraceRequest, TracedQuery};
use crate::cli::wording::variant_name;
use crate::cli::{escape, output};
use crate::config::parse_duration;
use crate::wire::rcode_name;

const HEADINGS: [&str; 8] = [
    "TIME (UTC)",
    "POD",
    "PROTO",
    "OUTCOME",
    "LATENCY",
    "RCODE",
    "TYPE",
    "NAME",
];
/// With EDNS an rcode has twelve bits.
const RCODES: std::ops::Range<u16> = 0..1 << 12;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf trace --pod shop/web-0 --answers
  dnsebpf trace --namespace shop --rcode SERVFAIL,REFUSED --duration 1m
  dnsebpf trace --slower-than 100ms
  dnsebpf trace --name cluster.local --count 100 --json")]
pub struct Args {
    /// Only this name and the names below it
    #[arg(long)]
    name: Option<String>,
    /// Only replies with one of these codes, such as NXDOMAIN or SERVFAIL
    #[arg(long, value_name = "CODE,CODE", value_delimiter = ',', value_parser = rcode)]
    rcode: Vec<u16>,
    /// Only queries that took longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    slower_than: Option<Duration>,
    /// Show each answer's records
    #[arg(long)]
    answers: bool,
    /// Stop after this long
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// Stop after this many queries
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let connection = args.connection;
    let request = Request::Trace(TraceRequest {
        pod: connection.pod(),
        name: args.name,
        namespace: connection.namespace(),
        may_be_absent: connection.filters_many_nodes(),
        rcodes: args.rcode,
        slower_than: args.slower_than,
        answers: args.answers,
    });
    let mut replies = connection.watch(&request, "Tracing queries")?;
    let (mut layout, mut left) = (
        Layout::default(),
        args.count.map_or(u64::MAX, NonZeroU64::get),
    );
    // The last queries come in a batch after the time is up.
    let duration = (args.duration).map(|it| it.saturating_add(BATCH_INTERVAL));
    while left > 0
        && let Some(FromNode { node, value }) = replies.next(duration)?
    {
        match value {
            TraceReply::Skipped(count) => {
                let place = node.map(|node| format!(" on {node}")).unwrap_or_default();
                output::note(format_args!(
                    "({count} queries{place} came too fast to be shown)"
                ));
            }
            TraceReply::Query(value) => {
                connection.print(&FromNode { node, value }, |query| layout.render(query))?;
                left -= 1;
            }
        }
    }
    Ok(connection.exit_code())
}

fn rcode(text: &str) -> Result<u16, String> {
    let is_named = |code: &u16| rcode_name((*code).into()).eq_ignore_ascii_case(text);
    let number = text.parse().ok().filter(|code| RCODES.contains(code));
    (number.or_else(|| RCODES.into_iter().find(is_named))).ok_or_else(|| {
        format!("`{text}` is not a response code, such as NOERROR, NXDOMAIN, SERVFAIL or REFUSED")
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = Some(parse_duration(text)?).filter(|it| !it.is_zero());
    duration.ok_or_else(|| format!("`{text}` leaves no time to trace"))
}

/// Lines are printed as they come, so the NODE column grows to the longest name so far.
#[derive(Default)]
struct Layout {
    has_headings: bool,
    node_width: usize,
}

impl Layout {
    fn render(&mut self, FromNode { node, value }: &FromNode<Box<TracedQuery>>) -> String {
        let (node, heading) = (node.as_deref(), "NODE");
        let width = node.map_or(0, |node| node.len().max(heading.len()) + 2);
        self.node_width = self.node_width.max(width);
        let column = |text: Option<&str>| format!("{:1$}", text.unwrap_or(""), self.node_width);
        let mut text = column(node) + &render(value);
        if !std::mem::replace(&mut self.has_headings, true) {
            text.insert_str(0, &(column(node.and(Some(heading))) + &line(HEADINGS)));
        }
        text
    }
}

fn render(query: &TracedQuery) -> String {
    let millis = (query.time * 1e3) as u64;
    let seconds = millis / 1000;
    let (hours, minutes) = (seconds / 3600 % 24, seconds / 60 % 60);
    let time = format!(
        "{hours:02}:{minutes:02}:{:02}.{:03}",
        seconds % 60,
        millis % 1000
    );
    let latency = query
        .latency_us
        .map_or("-".to_owned(), |us| format!("{:.3}ms", us as f64 / 1e3));
    let outcome = variant_name(query.outcome);
    let mut name = query.name.clone();
    if let Some(records) = query.answers.as_ref().filter(|it| !it.is_empty()) {
        name += &format!("  {}", records.join(", "));
    }
    if let Some(cause) = &query.cause {
        let fate = if query.handed_back {
            "handed back: "
        } else {
            ""
        };
        name += &format!("  ({fate}{cause})");
    }
    line([
        &time,
        &query.pod,
        &query.protocol,
        &outcome,
        &latency,
        &query.rcode,
        &query.qtype,
        &name,
    ])
}

fn line([time, pod, protocol, outcome, latency, rcode, qtype, name]: [&str; 8]) -> String {
    let line = format!(
        "{time:12}  {pod:40}  {protocol:5}  {outcome:10}  {latency:>10}  {rcode:8}  {qtype:5}  {name}"
    );
    // A record's text may hold a line break.
    escape::line(&line) + "\n"
}
