//! The subcommands that talk to the running daemon.
//!
//! Each flattens a [`Connection`] into its arguments, sends one request through it, and prints the
//! replies. A reply comes as a [`FromNode`], whose node is set only if the user chose nodes.
//!
//! ```text
//! pub fn run(Args { connection }: Args) -> Result<ExitCode> {
//!     let request = Request::Birds(BirdsRequest { pod: connection.pod() });
//!     let replies = connection.ask::<BirdsReply>(&request)?; // or `watch`, if they never end
//!     let birds = Vec::from_iter(replies.into_iter().map(|r| r.map(|BirdsReply::Bird(b)| b)));
//!     connection.print(&birds, |birds| node_table(["NAME", ">WINGS"], birds, row))?;
//!     Ok(connection.exit_code())
//! }
//! ```

pub mod cache;
pub mod config;
mod connection;
mod daemons;
pub mod explain;
pub mod failures;
mod from_node;
mod node_summary;
mod object_names;
pub mod preview;
pub mod relay;
pub mod status;
mod status_tables;
pub mod top;
pub mod trace;
mod wall_clock;

use serde::Serialize;

pub use connection::Connection;
pub use from_node::{FromNode, node_table};

fn percent(part: u64, whole: u64) -> String {
    match whole {
        0 => "-".to_owned(),
        _ => format!("{:.1}%", 100.0 * part as f64 / whole as f64),
    }
}

/// One word, for a column of `top` or `failures`. Zero stands for what was not timed.
fn latency_cell(microseconds: u64) -> String {
    match microseconds as f64 {
        0.0 => "-".to_owned(),
        time @ ..1e3 => format!("{:.2}ms", time / 1e3),
        time @ ..1e6 => format!("{:.1}ms", time / 1e3),
        time => format!("{:.2}s", time / 1e6),
    }
}

fn elapsed(seconds: u64) -> String {
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!("{hours}h{minutes:02}m{:02}s", seconds % 60)
}

fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

fn joined(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// An enum variant's name as JSON spells it, with spaces for underscores.
fn variant_name(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().replace('_', " ")
}
