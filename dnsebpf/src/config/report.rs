//! Errors and warnings that point at the text that caused them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::provenance::Provenance;
use super::source::Span;

/// Nobody reads more problems than this. The limit also bounds the cost of checking a file that is
/// not a Corefile at all.
const MAX_PER_SEVERITY: usize = 50;
/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 80;
const MAX_MESSAGE_CHARS: usize = 400;
/// A summary is kept for each broken source, of which there can be thousands.
const MAX_SUMMARY_BYTES: usize = 1024;

impl Span {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            span: Some(self.clone()),
            message: message.into(),
        }
    }

    /// The span's line of text, with carets under the span.
    fn excerpt(&self) -> String {
        let (before, after) = self.source.text.split_at(self.start as usize);
        let before = before.rsplit('\n').next().unwrap_or_default();
        let before = printable(before.chars().rev().take(CONTEXT_CHARS));
        let before: String = before.chars().rev().collect();
        let after = after.lines().next().unwrap_or_default();
        let marked = after
            .get(..self.text().len())
            .unwrap_or(after)
            .chars()
            .take(CONTEXT_CHARS)
            .count();
        let after = printable(after.chars().take(marked + CONTEXT_CHARS));
        let indent = " ".repeat(before.chars().count());
        let carets = "^".repeat(marked.max(1));
        format!(
            "{:>5} | {before}{}\n      | {indent}{carets}",
            self.line(),
            after.trim_end()
        )
    }
}

/// Replaces control characters with spaces, so that a file cannot send them to a terminal or a log.
pub(super) fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    span: Option<Span>,
    message: String,
}

impl Problem {
    /// Whether both say the same of the same text, wherever that is.
    pub fn is_like(&self, other: &Self) -> bool {
        self.message == other.message
            && self.span.as_ref().map(Span::text) == other.span.as_ref().map(Span::text)
    }

    fn shortened(self) -> Self {
        let message = printable(self.message.chars().take(MAX_MESSAGE_CHARS));
        Self { message, ..self }
    }

    fn position(&self) -> Option<(&str, u32)> {
        let span = self.span.as_ref()?;
        Some((&span.source.name, span.start))
    }
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self {
            span: None,
            message,
        }
    }
}

/// A problem in a report. It holds only an excerpt, since a report can outlive megabytes of source.
#[derive(Clone, Debug)]
struct Finding {
    place: Option<Place>,
    message: String,
}

#[derive(Clone, Debug)]
struct Place {
    source: String,
    offset: u32,
    line: usize,
    excerpt: String,
}

impl Finding {
    /// `problem` must have been shortened.
    fn new(problem: Problem) -> Self {
        let place = problem.span.map(|span| Place {
            source: span.source.name.to_string(),
            offset: span.start,
            line: span.line(),
            excerpt: span.excerpt(),
        });
        let message = problem.message;
        Self { place, message }
    }

    fn position(&self) -> Option<(&str, u32)> {
        let place = self.place.as_ref()?;
        Some((&place.source, place.offset))
    }

    fn headline(&self, severity: &str) -> String {
        let message = &self.message;
        match &self.place {
            Some(Place { source, line, .. }) => format!("{source}:{line}: {severity}{message}"),
            None => format!("{severity}{message}"),
        }
    }
}

pub(super) type Parsed<T = ()> = Result<T, Problem>;

/// Everything that is wrong with a configuration. It is displayed with source lines and carets.
#[derive(Clone, Debug, Default)]
pub struct Report {
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
    /// Not a fault, and not displayed.
    pub(crate) left_to_cluster_dns: Vec<LeftToClusterDns>,
    /// Nor is this. Both are here because a release fixed the fields of [`super::Loaded`].
    pub(crate) provenance: Arc<Provenance>,
}

/// A source that is not applied on the node, because cluster DNS applies it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeftToClusterDns {
    pub source: String,
    /// If set, that holds only for these zones' blocks, and the others apply it.
    pub only_for: Option<Vec<String>>,
}

impl Report {
    pub fn error_count(&self) -> usize {
        self.errors.len()
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    /// Each error as one line.
    pub(crate) fn errors(&self) -> impl Iterator<Item = String> + '_ {
        self.errors.iter().map(|error| error.headline(""))
    }

    /// Each warning as one line, for a log.
    pub fn warnings(&self) -> impl Iterator<Item = String> + '_ {
        self.warnings.iter().map(|warning| warning.headline(""))
    }

    /// The errors in one line, for a log or an Event.
    pub fn summary(&self) -> String {
        let mut summary = String::new();
        for (index, error) in self.errors.iter().enumerate() {
            if summary.len() > MAX_SUMMARY_BYTES {
                return format!("{summary}; and {} more", self.errors.len() - index);
            }
            summary += if index == 0 { "" } else { "; " };
            summary += &error.headline("");
        }
        summary
    }

    /// Whether further errors would be left out.
    pub(super) fn is_full(&self) -> bool {
        self.errors.len() == MAX_PER_SEVERITY
    }

    /// Adds an error unless it is a repeat, as when a snippet with a mistake is imported twice.
    pub(super) fn error(&mut self, problem: Problem) {
        if self.is_full() {
            return;
        }
        let problem = problem.shortened();
        let is_repeat = |known: &Finding| {
            known.message == problem.message && known.position() == problem.position()
        };
        if !self.errors.iter().any(is_repeat) {
            self.errors.push(Finding::new(problem));
        }
    }

    /// Adds a warning unless the report has one with the same message, from any place.
    pub(super) fn warn(&mut self, problem: Problem) {
        let problem = problem.shortened();
        if self.takes_warning(&problem.message) {
            self.warnings.push(Finding::new(problem));
        }
    }

    pub(super) fn take_warnings_of(&mut self, other: Report) {
        for warning in other.warnings {
            if self.takes_warning(&warning.message) {
                self.warnings.push(warning);
            }
        }
    }

    pub(super) fn without_warnings_of(mut self, earlier: &Report) -> Self {
        self.warnings
            .retain(|warning| !earlier.warns_of(&warning.message));
        self
    }

    pub(super) fn remove_warning(&mut self, message: &str) {
        self.warnings.retain(|warning| warning.message != message);
    }

    fn takes_warning(&self, message: &str) -> bool {
        self.warnings.len() < MAX_PER_SEVERITY && !self.warns_of(message)
    }

    fn warns_of(&self, message: &str) -> bool {
        self.warnings.iter().any(|known| known.message == message)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.warnings.iter().map(|problem| ("warning: ", problem));
        let errors = self.errors.iter().map(|problem| ("error: ", problem));
        let mut problems: Vec<_> = warnings.chain(errors).collect();
        problems.sort_by_key(|(_, problem)| problem.position());
        let mut lines = Vec::new();
        for (severity, problem) in problems {
            lines.push(problem.headline(severity));
            lines.extend(problem.place.as_ref().map(|place| place.excerpt.clone()));
        }
        if self.is_full() {
            lines.push(format!("stopped after {MAX_PER_SEVERITY} errors"));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Report {}

/// Returns "; did you mean `x`?" if `word` is only a few edits away from a candidate.
pub(super) fn suggestion<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = candidates
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&word, name), name));
    let (distance, name) = scored.min()?;
    if distance > name.len().div_ceil(4) {
        return None;
    }
    Some(format!("; did you mean `{name}`?"))
}
