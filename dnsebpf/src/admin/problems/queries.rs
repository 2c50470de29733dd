//! Problems that show in what has lately become of clients' queries.

use super::wording::{in_window, latency, listed};
use crate::admin::status::Problem;
use crate::observe::Directory;
use crate::observe::recent::{self, Excess, Limit, Widespread};
use crate::observe::trouble::SLOW;

/// `is_explained` says that another problem accounts for what goes wrong at the upstreams.
pub fn problems(is_explained: bool) -> Vec<Problem> {
    let at_limit = |limit: Limit| Some(of_limit(limit, limit.excess()?));
    let mut problems = Vec::from_iter(Limit::ALL.into_iter().filter_map(at_limit));
    let failures_here = recent::failures_here();
    problems.extend(failures_here.map(|found| of_replies("queries_failing", found, "failed")));
    if is_explained || Limit::MaxConcurrent.excess().is_some() {
        return problems;
    }
    let slow = format!("took over {}", latency(SLOW));
    for (kind, found, verb) in [
        (
            "queries_failing",
            recent::failures_upstream(),
            "failed upstream",
        ),
        ("queries_slow", recent::slowness(), &slow),
    ] {
        problems.extend(found.map(|found| of_replies(kind, found, verb)));
    }
    problems
}

fn of_replies(kind: &str, found: Widespread, verb: &str) -> Problem {
    let (troubled, all, window) = (found.troubled, found.all, in_window());
    Problem::new(
        kind,
        format!(
            "{troubled} of the {all} queries that the daemon answered {window} {verb}, such as {}.",
            found.example
        ),
        "`dnsebpf failures` lists them by pod and cause, and `dnsebpf explain NAME` shows a name's way.",
    )
}

fn of_limit(limit: Limit, excess: Excess) -> Problem {
    let (kind, what, why, remedy) = match limit {
        Limit::Share => (
            "refusing_queries",
            "queries were refused",
            "A client may have only its share waiting for an upstream. Over UDP, the excess takes \
             the fallback if there is one.",
            "Find the names with `dnsebpf top`. If they are wanted, make their upstream faster or \
             raise --memory-limit.",
        ),
        Limit::MaxConcurrent => (
            "max_concurrent",
            "queries were refused",
            "A `forward` line had reached its max_concurrent.",
            "Raise or remove max_concurrent: each client is held to its share without it.",
        ),
        Limit::Queue => (
            "overloaded",
            "queries were shed",
            "They came faster than the daemon could read them. Those with no fallback were lost.",
            "Slow the client down, or give the daemon's pod more CPU.",
        ),
        Limit::Connections => (
            "too_many_connections",
            "TCP connections were reset",
            "The memory for connections was used up.",
            "Have the client close its connections and read its replies, or raise --memory-limit.",
        ),
    };
    let mut message = format!("{} {what} {}", excess.count, in_window());
    let rate = excess.count as f64 / excess.duration.as_secs_f64();
    if excess.duration.as_secs() >= 1 && rate >= 1.0 {
        message += &format!(" ({rate:.0} a second)");
    }
    let directory = Directory::current();
    let clients = excess.clients.iter().map(|&(client, count)| {
        if count == excess.count {
            directory.label(client)
        } else {
            format!("{} ({count})", directory.label(client))
        }
    });
    if !excess.clients.is_empty() {
        message += &format!(", from {}", listed(clients));
    }
    Problem::new(kind, format!("{message}. {why}"), remedy)
}
