//! `dnsebpf cache list` and `dnsebpf cache flush`

use std::io::ErrorKind;

use anyhow::Result;

use super::{Connection, entries};
use crate::admin::protocol::{CacheEntry, Flushed, Reply, Request, Selection};
use crate::cli::output::table;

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
    List(Names),
    /// Drop cached answers from the daemon and the kernel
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

pub fn run(Args { action, connection }: Args) -> Result<()> {
    let selection = |Names { name, subdomains }| Selection { name, subdomains };
    match action {
        Action::List(names) => list(&connection, selection(names)),
        Action::Flush(names) => connection.ask(Request::CacheFlush(selection(names)), |reply| {
            if let Reply::Flushed(flushed) = reply {
                connection.print(&flushed, |&Flushed { flushed }| {
                    format!("Flushed {}.\n", entries(flushed))
                })?;
            }
            Ok(true)
        }),
    }
}

fn list(connection: &Connection, selection: Selection) -> Result<()> {
    let mut entries = Vec::new();
    connection.ask(Request::CacheList(selection), |reply| {
        if let Reply::Entry(entry) = reply {
            entries.push(entry);
        }
        Ok(true)
    })?;
    entries.sort_by(|a, b| (&a.name, &a.qtype).cmp(&(&b.name, &b.qtype)));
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
    match connection.print(&entries, |entries| table(headings, entries.iter().map(row))) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn row(entry: &CacheEntry) -> [String; 8] {
    let mut flags = Vec::new();
    if entry.dnssec_ok {
        flags.push("do");
    }
    if entry.checking_disabled {
        flags.push("cd");
    }
    let (shown, hidden) = entry
        .answers
        .split_at(entry.answers.len().min(ANSWERS_SHOWN));
    let mut answers = shown.join(", ");
    if !hidden.is_empty() {
        answers += &format!(" and {} more", hidden.len());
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
        answers,
    ]
}
