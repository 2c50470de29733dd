//! Errors and warnings that point at the text that caused them.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// Nobody reads more problems than this. The limit also bounds the cost of checking a file that is
/// not a Corefile at all.
const MAX_PER_SEVERITY: usize = 50;
/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 80;
const MAX_MESSAGE_CHARS: usize = 400;

/// A named text, from a file or a Kubernetes object.
#[derive(Debug)]
pub(super) struct Source {
    pub name: String,
    pub text: String,
    /// Where its relative imports start.
    pub directory: PathBuf,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str, directory: impl Into<PathBuf>) -> Arc<Self> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        Arc::new(Self {
            name: name.into(),
            text,
            directory: directory.into(),
        })
    }

    pub fn span(self: &Arc<Self>, bytes: Range<usize>) -> Span {
        Span {
            source: Arc::clone(self),
            bytes,
        }
    }

    /// The span of `part`, which must be a slice of this source's text.
    pub fn span_of(self: &Arc<Self>, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        self.span(start..start + part.len())
    }
}

/// A range of bytes in a [`Source`], displayed as `FILE:LINE`.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub source: Arc<Source>,
    bytes: Range<usize>,
}

impl Span {
    pub fn line(&self) -> usize {
        self.source.text[..self.bytes.start].matches('\n').count() + 1
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            span: Some(self.clone()),
            message: message.into(),
        }
    }

    /// The span's line of text, with carets under the span.
    fn excerpt(&self) -> String {
        let (before, after) = self.source.text.split_at(self.bytes.start);
        let before = before.rsplit('\n').next().unwrap_or_default();
        let before = printable(before.chars().rev().take(CONTEXT_CHARS));
        let before: String = before.chars().rev().collect();
        let after = after.lines().next().unwrap_or_default();
        let marked = after
            .get(..self.bytes.len())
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

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// Replaces control characters with spaces, so that a file cannot send them to a terminal or a log.
fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    span: Option<Span>,
    message: String,
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self {
            span: None,
            message,
        }
    }
}

impl Problem {
    fn place(&self) -> Option<(&str, usize)> {
        self.span
            .as_ref()
            .map(|span| (span.source.name.as_str(), span.bytes.start))
    }

    fn headline(&self, severity: &str) -> String {
        let message = printable(self.message.chars().take(MAX_MESSAGE_CHARS));
        match &self.span {
            Some(span) => format!("{span}: {severity}{message}"),
            None => format!("{severity}{message}"),
        }
    }
}

pub(super) type Parsed<T = ()> = Result<T, Problem>;

/// Everything that is wrong with a configuration. It is displayed with source lines and carets.
#[derive(Clone, Debug, Default)]
pub struct Report {
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Report {
    pub fn error_count(&self) -> usize {
        self.errors.len()
    }

    pub fn is_empty(&self) -> bool {
        self.errors.is_empty() && self.warnings.is_empty()
    }

    /// Each warning as one line, for a log.
    pub fn warnings(&self) -> impl Iterator<Item = String> + '_ {
        self.warnings.iter().map(|warning| warning.headline(""))
    }

    /// The errors in one line, for a log or an Event.
    pub fn summary(&self) -> String {
        let lines: Vec<String> = self.errors.iter().map(|error| error.headline("")).collect();
        lines.join("; ")
    }

    /// Adds an error unless it is a repeat, as when a snippet with a mistake is imported twice.
    pub(super) fn error(&mut self, problem: Problem) {
        let is_repeat =
            |known: &Problem| known.message == problem.message && known.place() == problem.place();
        if self.errors.len() < MAX_PER_SEVERITY && !self.errors.iter().any(is_repeat) {
            self.errors.push(problem);
        }
    }

    /// Adds a warning unless the report has one with the same message, from any place.
    pub(super) fn warn(&mut self, problem: Problem) {
        if self.warnings.len() < MAX_PER_SEVERITY && !self.warns_of(&problem) {
            self.warnings.push(problem);
        }
    }

    pub(super) fn take_warnings_of(&mut self, other: Report) {
        for warning in other.warnings {
            self.warn(warning);
        }
    }

    pub(super) fn without_warnings_of(mut self, earlier: &Report) -> Self {
        self.warnings.retain(|warning| !earlier.warns_of(warning));
        self
    }

    fn warns_of(&self, problem: &Problem) -> bool {
        self.warnings
            .iter()
            .any(|known| known.message == problem.message)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.warnings.iter().map(|problem| ("warning: ", problem));
        let errors = self.errors.iter().map(|problem| ("error: ", problem));
        let mut problems: Vec<_> = warnings.chain(errors).collect();
        problems.sort_by_key(|(_, problem)| problem.place());
        let mut lines = Vec::new();
        for (severity, problem) in problems {
            lines.push(problem.headline(severity));
            lines.extend(problem.span.as_ref().map(Span::excerpt));
        }
        if self.errors.len() == MAX_PER_SEVERITY {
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
