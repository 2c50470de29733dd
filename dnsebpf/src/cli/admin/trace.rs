//! `dnsebpf trace`

use std::num::NonZeroU64;
use std::process::ExitCode;

use anyhow::Result;

use super::{Connection, FromNode, variant_name};
use crate::admin::protocol::Request;
use crate::admin::protocol::trace::{TraceReply, TraceRequest, TracedQuery};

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

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf trace --pod shop/web-0
  dnsebpf trace --name cluster.local --count 100 --json")]
pub struct Args {
    /// Only this name and the names below it
    #[arg(long)]
    name: Option<String>,
    /// Stop after this many queries
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (name, connection) = (args.name, args.connection);
    let mut headings = Some(line(HEADINGS));
    let pod = connection.pod();
    let request = Request::Trace(TraceRequest { pod, name });
    let mut replies = connection.watch(&request, "Tracing queries")?;
    let mut left = args.count.map_or(u64::MAX, NonZeroU64::get);
    while left > 0
        && let Some(FromNode { node, value }) = replies.next(None)?
    {
        match value {
            TraceReply::Skipped(count) => eprintln!("({count} queries came too fast to be shown)"),
            TraceReply::Query(value) => {
                connection.print(&FromNode { node, value }, |query| {
                    headings.take().unwrap_or_default() + &render(&query.value)
                })?;
                left -= 1;
            }
        }
    }
    Ok(connection.exit_code())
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
    line([
        &time,
        &query.pod,
        &query.protocol,
        &outcome,
        &latency,
        &query.rcode,
        &query.qtype,
        &query.name,
    ])
}

fn line([time, pod, protocol, outcome, latency, rcode, qtype, name]: [&str; 8]) -> String {
    format!(
        "{time:12}  {pod:40}  {protocol:5}  {outcome:10}  {latency:>10}  {rcode:8}  {qtype:5}  {name}\n"
    )
}
