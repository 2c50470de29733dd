//! `status`'s words for the state, and its lists of interfaces, upstreams and problems.

use std::fmt::Write;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};

use crate::admin::problems::wording::latency;
use crate::admin::status::{FullStatus, Interface, Problem, State};
use crate::cli::output::table;
use crate::cli::wording::{first_few, joined, variant_name};
use crate::dataplane::Mode;
use crate::resolve::forward::{FullUpstream, UpstreamState};

/// A note that so many interfaces share is given once, below the table.
const SHARED_BY: usize = 3;
const MAX_ZONES_SHOWN: usize = 6;

pub fn describe_state(full: &FullStatus) -> String {
    match (full.mode, full.base.state) {
        (Mode::Serve, state) => variant_name(state),
        (Mode::Observe, State::Serving) => "observing".to_owned(),
        (Mode::Observe, state) => format!("observing, {}", variant_name(state)),
    }
}

pub fn interfaces(full: &FullStatus) -> String {
    let interfaces = full.base.interfaces.iter();
    let mut rows = Vec::from_iter(interfaces.map(|interface| interface_row(interface, full)));
    let mut notes = IndexMap::<_, Vec<_>>::new();
    for [.., note] in &mut rows {
        notes.entry(note.clone()).or_default().push(note);
    }
    // A word or two, such as `served`, is as short as a reference to it.
    notes.retain(|note, cells| cells.len() >= SHARED_BY && note.split(' ').count() > 2);
    let mut footnotes = String::new();
    for (number, (note, cells)) in (1..).zip(notes) {
        let (verdict, cause) = note.split_once(": ").unwrap_or(("", &note));
        let mut problems = full.base.problems.iter();
        let reference = if problems.any(|problem| problem.message.contains(&note)) {
            "(see the problem below)".to_owned()
        } else {
            let _ = writeln!(footnotes, "[{number}] {} interfaces: {cause}", cells.len());
            format!("[{number}]")
        };
        for cell in cells {
            *cell = format!("{verdict} {reference}").trim_start().to_owned();
        }
    }
    let headings = [
        "INTERFACE",
        "POD",
        "ADDRESSES",
        "HOOKED",
        ">PACKETS",
        "NOTE",
    ];
    table(headings, rows) + &footnotes
}

fn interface_row(interface: &Interface, full: &FullStatus) -> [String; 6] {
    let mut exits = full.host.iter().flat_map(|host| &host.exits);
    let is_exit = exits.any(|exit| exit.name == interface.name && exit.error.is_none());
    let hooked = match (interface.hooked, interface.xdp) {
        (true, true) => "yes, XDP",
        (true, false) => "yes",
        (false, _) if is_exit => "for the host",
        (false, _) => "no",
    };
    let bypass = interface
        .bypassing_to
        .map(|server| format!("bypassed: asks {server}"));
    let pod = full.pods.iter().find(|pod| pod.interface == interface.name);
    let verdict = pod.map(|pod| match full.mode {
        Mode::Serve => pod.verdict.ruling.to_string(),
        Mode::Observe => format!("would be {}", pod.verdict.ruling),
    });
    [
        interface.name.clone(),
        interface.pod.clone().unwrap_or_default(),
        joined(&interface.addresses),
        hooked.to_owned(),
        interface.packets.to_string(),
        bypass
            .or(interface.reason.clone())
            .or(verdict)
            .unwrap_or_default(),
    ]
}

pub fn upstreams(upstreams: &[FullUpstream]) -> String {
    let headings = [
        "UPSTREAM", "PROTOCOL", "STATE", ">REPLIES", ">LATENCY", ">SLOWEST", "ZONES",
    ];
    table(headings, upstreams.iter().map(upstream_row))
}

fn upstream_row(upstream: &FullUpstream) -> [String; 7] {
    let (base, summary) = (&upstream.base, &upstream.summary);
    let state = match (base.state, summary.fault) {
        (UpstreamState::Healthy | UpstreamState::Failing, Some(fault)) => variant_name(fault),
        (UpstreamState::Healthy, None) if base.replies == 0 => "no reply yet".to_owned(),
        (state, _) => variant_name(state),
    };
    let is_backup = |zone: &&String| base.fallback || upstream.fallback_zones.contains(*zone);
    let (backup, primary): (Vec<_>, Vec<_>) = base.zones.iter().partition(is_backup);
    let roles = [(primary, ""), (backup, " (fallback)")].into_iter();
    let roles = roles.filter(|(zones, _)| !zones.is_empty());
    let time = |us: Option<u64>| {
        us.map(Duration::from_micros)
            .map(latency)
            .unwrap_or_default()
    };
    [
        base.address.to_string(),
        base.protocol.clone(),
        state,
        base.replies.to_string(),
        time(summary.latency_us),
        time(summary.max_latency_us),
        Vec::from_iter(roles.map(|(zones, role)| first_few(&zones, MAX_ZONES_SHOWN, " ") + role))
            .join("; "),
    ]
}

/// One paragraph for each remedy, with the problems that call for it.
pub fn problems(problems: &[Problem]) -> impl Iterator<Item = String> {
    let mut by_remedy = IndexMap::<_, IndexSet<_>>::new();
    for problem in problems {
        let message = problem.message.trim_end().replace('\n', "\n         ");
        let messages = by_remedy.entry(&problem.remedy).or_default();
        messages.insert(format!("Problem: {message}\n"));
    }
    let paragraphs = by_remedy.into_iter();
    paragraphs
        .map(|(remedy, messages)| format!("{}Remedy:  {remedy}\n", String::from_iter(messages)))
}
