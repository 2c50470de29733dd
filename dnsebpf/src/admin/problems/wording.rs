//! Phrases that the problems' messages share.

use std::time::Duration;

use crate::observe::window::SPAN;

const MAX_LISTED: usize = 5;

/// `a, b and c`, or the first few and how many more there are.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter().map(|item| item.to_string());
    let mut shown = Vec::from_iter(items.by_ref().take(MAX_LISTED));
    match items.count() {
        0 => {}
        more => shown.push(format!("{more} more")),
    }
    match shown.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}

/// With two or three digits, in the unit that suits it.
pub(crate) fn latency(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        ms if ms < 0.995 => format!("{ms:.2} ms"),
        ms if ms < 9.95 => format!("{ms:.1} ms"),
        ms if ms < 999.5 => format!("{ms:.0} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}

pub(super) fn in_window() -> String {
    format!("in the last {} s", SPAN.as_secs())
}
