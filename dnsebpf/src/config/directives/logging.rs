//! `log` and `errors`

use std::time::Duration;

use crate::config::{Pattern, Zones};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Log {
    pub zones: Zones,
    /// Text with placeholders such as `{name}`. `{common}` and `{combined}` are already expanded.
    pub format: String,
    pub classes: LogClasses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogClasses {
    pub success: bool,
    pub denial: bool,
    pub error: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Errors {
    pub consolidate: Vec<Consolidate>,
}

/// Errors that match `pattern` are counted, and reported in one line each `period`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Consolidate {
    pub period: Duration,
    pub pattern: Pattern,
    pub level: tracing::Level,
    /// The first error of a period is logged in full.
    pub show_first: bool,
}
