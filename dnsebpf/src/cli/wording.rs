//! How the commands write numbers, times and lists.

use serde::Serialize;

pub fn percent(part: u64, whole: u64) -> String {
    match whole {
        0 => "-".to_owned(),
        _ => format!("{:.1}%", 100.0 * part as f64 / whole as f64),
    }
}

/// One word, for a column of `top` or `failures`. Zero stands for what was not timed.
pub fn latency_cell(microseconds: u64) -> String {
    match microseconds as f64 {
        0.0 => "-".to_owned(),
        time @ ..1e3 => format!("{:.2}ms", time / 1e3),
        time @ ..1e6 => format!("{:.1}ms", time / 1e3),
        time => format!("{:.2}s", time / 1e6),
    }
}

pub fn elapsed(seconds: u64) -> String {
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!("{hours}h{minutes:02}m{:02}s", seconds % 60)
}

/// The count and its noun, which must form its plural with `s`, or with `ies` in place of `y`.
pub fn counted(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}

/// The first `most` items, and how many more there are.
pub fn first_few(items: &[impl AsRef<str>], most: usize, separator: &str) -> String {
    let shown = Vec::from_iter(items.iter().take(most).map(AsRef::<str>::as_ref)).join(separator);
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The parts that are not empty, with a blank line between them. Each must end with a line feed.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

pub fn joined(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// An enum variant's name as JSON spells it, with spaces for underscores.
pub fn variant_name(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().replace('_', " ")
}
