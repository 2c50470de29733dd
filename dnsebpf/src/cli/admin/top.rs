//! `dnsebpf top`

use std::io::{IsTerminal, stdout};
use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::{Connection, percent};
use crate::admin::protocol::Request;
use crate::admin::protocol::top::{SHORTEST_INTERVAL, TopFrame, TopReply, TopRequest, TopRow};
use crate::cli::output::{clear_screen, table};
use crate::config::parse_duration;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf top
  dnsebpf top --interval 10s --count 1 --json")]
pub struct Args {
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
    let (interval, rows, connection) = (args.interval, args.rows, &args.connection);
    let live = stdout().is_terminal() && args.count.is_none() && !connection.is_json();
    let after = if live { "" } else { "\n" };
    let activity = format!("Counting queries, {interval:?} at a time");
    let request = Request::Top(TopRequest { interval, rows });
    let mut replies = connection.watch(&request, activity)?;
    for _ in 0..args.count.map_or(u64::MAX, NonZeroU64::get) {
        let Some(round) = replies.next_round(interval)? else {
            break;
        };
        if live {
            clear_screen()?;
        }
        for reply in round {
            let frame = reply.map(|TopReply::Top(frame)| frame);
            connection.print(&frame, |frame| render(&frame.value) + after)?;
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

fn render(frame: &TopFrame) -> String {
    let rate = |queries: u64| format!("{:.1}", queries as f64 / frame.seconds);
    let section = |title, rows: &[TopRow]| {
        let headings = [
            ">QUERIES/S",
            ">KERNEL",
            ">MISSES",
            ">NXDOMAIN",
            ">ERRORS",
            title,
        ];
        let rows = rows.iter().map(|TopRow { name, counts }| {
            let share = |part| percent(part, counts.queries);
            [
                rate(counts.queries),
                share(counts.kernel_hits),
                share(counts.misses),
                share(counts.nxdomain),
                share(counts.errors),
                name.clone(),
            ]
        });
        table(headings, rows)
    };
    let (total, unattributed) = (&frame.total, frame.unattributed);
    let queries = total.queries + unattributed;
    let note = match unattributed {
        0 => String::new(),
        _ => format!("\n{unattributed} kernel hits came too fast to be listed below."),
    };
    format!(
        "{} queries/s: {} kernel hits, {} misses{note}\n\n{}\n{}",
        rate(queries),
        percent(total.kernel_hits + unattributed, queries),
        percent(total.misses, queries),
        section("POD", &frame.pods),
        section("NAME", &frame.names),
    )
}
