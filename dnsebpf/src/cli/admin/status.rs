//! `dnsebpf status`

use std::fmt::Write;

use anyhow::Result;

use super::{Connection, entries, joined, percent, variant_name};
use crate::admin::protocol::{Reply, Request};
use crate::admin::status::{Interface, Status};
use crate::cli::output::table;
use crate::resolve::forward::UpstreamState;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf status
  dnsebpf status --json | jq '.problems'")]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub fn run(Args { connection }: Args) -> Result<()> {
    connection.ask(Request::Status, |reply| {
        if let Reply::Status(status) = reply {
            connection.print(&*status, render)?;
        }
        Ok(true)
    })
}

fn render(status: &Status) -> String {
    let mut parts = vec![summary(status)];
    if !status.interfaces.is_empty() {
        let headings = [
            "INTERFACE",
            "POD",
            "ADDRESSES",
            "HOOKED",
            ">PACKETS",
            "NOTE",
        ];
        parts.push(table(headings, status.interfaces.iter().map(interface_row)));
    }
    let upstreams = status.upstreams.iter().map(|upstream| {
        let role = if upstream.fallback { " (fallback)" } else { "" };
        let state = match (upstream.state, upstream.replies) {
            (UpstreamState::Healthy, 0) => "no reply yet".to_owned(),
            (state, _) => variant_name(state),
        };
        [
            upstream.address.to_string(),
            upstream.protocol.clone(),
            state,
            upstream.replies.to_string(),
            upstream.zones.join(" ") + role,
        ]
    });
    parts.push(table(
        ["UPSTREAM", "PROTOCOL", "STATE", ">REPLIES", "ZONES"],
        upstreams,
    ));
    let sources = status.sources.iter().map(|source| {
        let state = if source.error.is_some() {
            "set aside"
        } else {
            "applied"
        };
        [source.name.clone(), state.to_owned()]
    });
    parts.push(table(["SOURCE", "STATE"], sources));
    parts.extend(status.problems.iter().map(|problem| {
        let message = problem.message.trim_end().replace('\n', "\n         ");
        format!("Problem: {message}\nRemedy:  {}\n", problem.remedy)
    }));
    parts.join("\n")
}

fn summary(status: &Status) -> String {
    let (queries, cache, seconds) = (&status.queries, &status.cache, status.uptime_seconds);
    let total = queries.kernel_hits + queries.userspace_hits + queries.misses;
    let mut text = format!(
        "State:    {} (dnsebpf {}, up {}h{:02}m{:02}s)\n",
        variant_name(status.state),
        status.version,
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
    );
    if !status.addresses.is_empty() {
        let _ = writeln!(text, "Steering: {}", joined(&status.addresses));
    }
    if let Some(policy) = status.network_policy {
        let _ = writeln!(text, "Policy:   NetworkPolicy is {}", variant_name(policy));
    }
    let _ = writeln!(
        text,
        "Queries:  {total} ({} kernel hits, {} userspace hits, {} misses)\n\
         Cache:    {}, {} of {} KiB",
        percent(queries.kernel_hits, total),
        percent(queries.userspace_hits, total),
        percent(queries.misses, total),
        entries(cache.entries),
        cache.bytes.div_ceil(1024),
        cache.budget_bytes / 1024,
    );
    text
}

fn interface_row(interface: &Interface) -> [String; 6] {
    let hooked = match (interface.hooked, interface.xdp) {
        (true, true) => "yes, XDP",
        (true, false) => "yes",
        (false, _) => "no",
    };
    let bypass = interface
        .bypassing_to
        .map(|server| format!("bypassed: asks {server}"));
    [
        interface.name.clone(),
        interface.pod.clone().unwrap_or_default(),
        joined(&interface.addresses),
        hooked.to_owned(),
        interface.packets.to_string(),
        bypass.or(interface.reason.clone()).unwrap_or_default(),
    ]
}
