//! `dnsebpf cache list` and `dnsebpf cache flush`

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{Connection, FromNode, node_table};
use crate::admin::protocol::Request;
use crate::admin::protocol::cache::{CacheEntry, FlushReply, Flushed, ListReply, Selection};
use crate::cli::wording::{counted, first_few};

const ANSWERS_SHOWN: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf cache list
  dnsebpf cache flush db.corp.example
  dnsebpf cache flush corp.example --subdomains")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List cached answers, and say which are in the kernel
    #[command(after_help = "Examples:
  dnsebpf cache list
  dnsebpf cache list db.corp.example --all-nodes")]
    List(Names),
    /// Drop cached answers from the daemon and the kernel
    #[command(after_help = "Examples:
  dnsebpf cache flush db.corp.example --all-nodes
  dnsebpf cache flush corp.example --subdomains")]
    Flush(Names),
}

#[derive(Debug, clap::Args)]
struct Names {
    /// Only this name, of every type
    name: Option<String>,
    /// The names below it too
    #[arg(long, requires = "name")]
    subdomains: bool,
}

pub fn run(Args { action, connection }: Args) -> Result<ExitCode> {
    let selection = |Names { name, subdomains }| Selection { name, subdomains };
    match action {
        Action::List(names) => list(&connection, selection(names))?,
        Action::Flush(names) => flush(&connection, selection(names))?,
    }
    Ok(connection.exit_code())
}

#[derive(Serialize)]
struct FlushReport {
    flushed: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<FromNode<Flushed>>,
}

fn flush(connection: &Connection, selection: Selection) -> Result<()> {
    let replies = connection.ask(&Request::CacheFlush(selection))?.into_iter();
    let mut nodes = Vec::from_iter(replies.map(|reply| reply.map(|FlushReply::Flushed(it)| it)));
    let flushed = (nodes.iter().map(|it| it.value.flushed)).fold(0, usize::saturating_add);
    nodes.retain(|it| it.node.is_some());
    let place = match &nodes[..] {
        [] => String::new(),
        [only] => format!(" on {}", only.node.as_deref().unwrap_or_default()),
        several => format!(" on {} nodes", several.len()),
    };
    connection.print(&FlushReport { flushed, nodes }, |_| {
        format!("Flushed {}{place}.\n", counted(flushed, "entry"))
    })
}

fn list(connection: &Connection, selection: Selection) -> Result<()> {
    let replies = connection.ask(&Request::CacheList(selection))?.into_iter();
    let mut entries: Vec<FromNode<CacheEntry>> = replies
        .map(|reply| reply.map(|ListReply::Entry(entry)| entry))
        .collect();
    entries.sort_by(|a, b| (&a.value.name, &a.value.qtype).cmp(&(&b.value.name, &b.value.qtype)));
    let headings = [
        "NAME",
        "TYPE",
        "FLAGS",
        "RCODE",
        ">TTL",
        "TIER",
        ">KERNEL HITS",
        "ANSWERS",
    ];
    connection.print(&entries, |entries| match entries[..] {
        [] => "No entries.\n".to_owned(),
        _ => node_table(headings, entries, row),
    })
}

fn row(entry: &CacheEntry) -> [String; 8] {
    let mut flags = Vec::new();
    if entry.dnssec_ok {
        flags.push("do");
    }
    if entry.checking_disabled {
        flags.push("cd");
    }
    [
        entry.name.clone(),
        entry.qtype.clone(),
        flags.join(","),
        entry.rcode.clone(),
        if entry.ttl == 0 {
            "stale".to_owned()
        } else {
            entry.ttl.to_string()
        },
        if entry.in_kernel { "kernel" } else { "daemon" }.to_owned(),
        entry.kernel_hits.to_string(),
        first_few(&entry.answers, ANSWERS_SHOWN, ", "),
    ]
}
