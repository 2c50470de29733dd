//! `dnsebpf bench`: DNS latency as a pod sees it, against any server.

mod load;
mod report;
mod schedule;
mod workload;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ValueEnum, value_parser};
use serde::Serialize;

use crate::config::{parse_duration, parse_socket_address};
use load::{MAX_IN_FLIGHT, Pace, Plan, Results};
use report::ServerReport;
use workload::Workload;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf bench --server 169.254.20.10
  dnsebpf bench --server 10.96.0.10 --server 10.244.1.53 --workload search --rate 500
  dnsebpf bench --server 10.96.0.10 --file queries.txt --concurrency 64 --json")]
pub struct Args {
    /// A server to measure; repeat it to compare several
    #[arg(long = "server", value_name = "IP[:PORT]", required = true, value_parser = server)]
    servers: Vec<SocketAddr>,
    /// How long to measure each server
    #[arg(long, default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// What to ask
    #[arg(long, value_enum, default_value_t = Kind::Hits)]
    workload: Kind,
    /// The name that the workload is about
    #[arg(long, default_value = "kubernetes.default.svc.cluster.local")]
    name: String,
    /// The search list of the search workload
    #[arg(
        long,
        value_name = "DOMAINS",
        value_delimiter = ',',
        default_value = "default.svc.cluster.local,svc.cluster.local,cluster.local"
    )]
    search: Vec<String>,
    /// Ask the queries of a dnsperf file instead: a name and a type on each line
    #[arg(long, conflicts_with_all = ["workload", "name", "search"])]
    file: Option<PathBuf>,
    /// Keep this many look-ups in flight, starting one whenever one ends
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_IN_FLIGHT)))]
    concurrency: u32,
    /// Start this many look-ups a second instead, and time each from when it was due
    #[arg(long, value_name = "N", conflicts_with = "concurrency")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// When a look-up counts as lost
    #[arg(long, default_value = "2s", value_parser = duration)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// The name, again and again
    Hits,
    /// Names below it that were never asked before
    Misses,
    /// A and AAAA along the search list, as a pod with ndots:5 resolves it
    Search,
    #[value(skip)]
    File,
}

#[derive(Serialize)]
struct Report<'a> {
    workload: Kind,
    duration_seconds: f64,
    concurrency: Option<u32>,
    rate: Option<u32>,
    servers: &'a [ServerReport],
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (kind, mut workload) = match (&args.file, args.workload) {
        (Some(path), _) => (Kind::File, Workload::file(path)?),
        (None, kind @ Kind::Misses) => (kind, Workload::misses(&args.name)?),
        (None, kind @ Kind::Search) => (kind, Workload::search(&args.name, &args.search)?),
        (None, kind) => (kind, Workload::hits(&args.name)?),
    };
    let mut servers = Vec::new();
    for &server in &args.servers {
        let results = measure(server, &mut workload, args);
        let results = results.with_context(|| format!("cannot ask {server}"))?;
        servers.push(ServerReport::new(server, &results, args.duration));
    }
    let report = Report {
        workload: kind,
        duration_seconds: args.duration.as_secs_f64(),
        concurrency: args.rate.is_none().then_some(args.concurrency),
        rate: args.rate,
        servers: &servers,
    };
    super::output::print(args.json, &report, |_| report::side_by_side(&servers))?;
    if let Some(silent) = servers.iter().find(|report| report.answered == 0) {
        let cause = match silent.failed {
            0 => "no reply came",
            _ => "it replied with an error such as SERVFAIL, so try a --name that it serves",
        };
        bail!("{} answered no look-up: {cause}", silent.server);
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(server: SocketAddr, workload: &mut Workload, args: &Args) -> io::Result<Results> {
    // The first look-up is not counted. It fills the neighbour table and any caches on the path.
    let (duration, timeout) = (Duration::from_nanos(1), args.timeout);
    let warm_up = Plan {
        pace: Pace::FixedRate(1),
        duration,
        timeout,
    };
    load::measure(server, workload, warm_up, |_, _| {})?;
    workload.rewind();

    let pace = args
        .rate
        .map_or(Pace::ClosedLoop(args.concurrency), Pace::FixedRate);
    let plan = Plan {
        pace,
        duration: args.duration,
        timeout,
    };
    let (line_end, clear) = if io::stderr().is_terminal() {
        ("\r", "\x1b[K")
    } else {
        ("\n", "")
    };
    let results = load::measure(server, workload, plan, |elapsed, results| {
        eprint!(
            "{clear}{server}: {:.0?} of {:?}, {} answered, {} failed, {} lost{line_end}",
            elapsed.min(plan.duration),
            plan.duration,
            results.latency.len(),
            results.failed,
            results.lost
        );
    });
    eprint!("{clear}");
    results
}

fn server(text: &str) -> Result<SocketAddr, String> {
    parse_socket_address(text, 53)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = parse_duration(text).ok();
    let usable = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    usable.ok_or("expected a duration such as 500ms or 10s, of at most 24h")
}
