//! `dnsebpf status`

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::status_tables::{describe_state, interfaces, problems, upstreams};
use super::{Connection, node_summary};
use crate::admin::protocol::Request;
use crate::admin::protocol::status::StatusReply;
use crate::admin::status::{FullStatus, SocketBalancer, Source, VerdictStatus};
use crate::cli::output::table;
use crate::cli::wording::{counted, elapsed, joined, paragraphs, percent, variant_name};
use crate::config::LeftToClusterDns;
use crate::dataplane::{HostStatus, Mode};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf status
  dnsebpf status --all-nodes
  dnsebpf status --pod shop/web-0
  dnsebpf status --json | jq '.problems'")]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub fn run(Args { connection }: Args) -> Result<ExitCode> {
    let replies = connection.ask::<StatusReply>(&Request::Status)?.into_iter();
    let statuses = Vec::from_iter(replies.map(|reply| reply.map(|reply| reply.status)));
    if connection.is_for_many_nodes() {
        node_summary::print(&connection, &statuses)?;
    } else {
        for status in &statuses {
            let node = status
                .node
                .as_ref()
                .map(|node| format!("Node:     {node}\n"));
            connection.print(status, |_| {
                node.unwrap_or_default() + &render(&status.value)
            })?;
        }
    }
    Ok(connection.exit_code())
}

fn render(full: &FullStatus) -> String {
    let status = &full.base;
    let mut parts = vec![
        summary(full),
        interfaces(full),
        upstreams(&status.upstreams),
        source_table(full),
    ];
    parts.extend(problems(&status.problems));
    paragraphs(parts)
}

fn summary(full: &FullStatus) -> String {
    let status = &full.base;
    let (queries, cache, seconds) = (&status.queries, &status.cache, status.uptime_seconds);
    let total = queries.total();
    let mut text = format!(
        "State:    {} (dnsebpf {}, up {})\n",
        describe_state(full),
        status.version,
        elapsed(seconds),
    );
    let addresses = joined(&status.addresses);
    if full.mode == Mode::Observe {
        let _ = writeln!(text, "Watching: {addresses}; see `dnsebpf preview`");
    } else if !addresses.is_empty() {
        let _ = writeln!(text, "Steering: {addresses}");
    }
    if let Some(balancer) = &full.socket_balancer {
        let _ = writeln!(text, "Balancer: {}", describe_balancer(balancer));
    }
    if let Some(policy) = status.network_policy {
        let _ = writeln!(text, "Policy:   NetworkPolicy is {}", variant_name(policy));
    }
    if let Some(selector) = &full.selection.namespace_selector {
        let _ = writeln!(text, "Selected: Namespaces with {selector}");
    }
    if let Some(selector) = &full.selection.pod_selector {
        let _ = writeln!(text, "Selected: Pods with {selector}");
    }
    for cni in &full.cnis {
        let _ = writeln!(text, "CNI:      {}, shown by {}", cni.name, cni.shown_by);
    }
    for right in &full.missing_rights {
        let _ = writeln!(text, "Missing:  the right to {right}");
    }
    if let Some((host, verdict)) = full.host.as_ref().zip(full.host_verdict.as_ref()) {
        let _ = writeln!(
            text,
            "Host:     {}",
            describe_host(host, verdict, full.mode)
        );
    }
    let _ = write!(text, "Queries:  {total}");
    if total > 0 {
        let _ = write!(
            text,
            " ({} kernel hits, {} userspace hits, {} misses)",
            percent(queries.kernel_hits, total),
            percent(queries.userspace_hits, total),
            percent(queries.misses, total),
        );
    }
    let _ = writeln!(
        text,
        "\nCache:    {}, {} of {} KiB",
        counted(cache.entries, "entry"),
        cache.bytes.div_ceil(1024),
        cache.budget_bytes / 1024,
    );
    text
}

fn describe_balancer(balancer: &SocketBalancer) -> String {
    let mut text = format!(
        "a socket load balancer serves {}; endpoints steered: {}",
        balancer.sockets, balancer.endpoints
    );
    if balancer.endpoints_left_out > 0 {
        let _ = write!(text, " ({} more do not fit)", balancer.endpoints_left_out);
    }
    text
}

fn describe_host(host: &HostStatus, verdict: &VerdictStatus, mode: Mode) -> String {
    if !host.enabled {
        return "not cached at the ClusterIP: --host-queries is off".to_owned();
    }
    if !verdict.served {
        return format!("not cached at the ClusterIP: {}", verdict.ruling);
    }
    let treatment = match mode {
        Mode::Serve => "cached",
        Mode::Observe => "observed",
    };
    let mut text = format!("{treatment} at the ClusterIP; packets: {}", host.packets);
    if let Some(reason) = &host.unconnected_uncached {
        let _ = write!(text, "\n          except unconnected sockets: {reason}");
    }
    for exit in &host.exits {
        if let Some(error) = &exit.error {
            let _ = write!(text, "\n          except by {}: {error}", exit.name);
        }
    }
    text
}

/// The sources, and then what they refer to.
fn source_table(full: &FullStatus) -> String {
    let mut times = full.source_times.clone();
    let mut rows = Vec::from_iter(full.base.sources.iter().map(|source| {
        let state = source_state(source, &full.left_to_cluster_dns);
        let since = times.remove(&source.name).unwrap_or_default();
        [source.name.clone(), since, state]
    }));
    rows.extend((times.into_iter()).map(|(name, since)| [name, since, "applied".to_owned()]));
    table(["SOURCE", "IN FORCE SINCE", "STATE"], rows)
}

fn source_state(source: &Source, left: &[LeftToClusterDns]) -> String {
    let left = left.iter().find(|left| left.source == source.name);
    match (&source.error, left.map(|left| &left.only_for)) {
        (Some(_), _) => "set aside".to_owned(),
        (None, None) => "applied".to_owned(),
        (None, Some(None)) => "left to cluster DNS".to_owned(),
        (None, Some(Some(zones))) => {
            format!("applied; left to cluster DNS for {}", zones.join(" "))
        }
    }
}
