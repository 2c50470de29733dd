//! Regular expressions of bounded size that compare by their text.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use regex_automata::PatternID;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::interner::Interner;

const MAX_TEXT_BYTES: usize = 10_000;
pub(super) const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A compiled regular expression. It ignores case, as DNS names do. As in RE2, `\w`, `\d` and `\s`
/// match only ASCII.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern(Arc<Compiled>);

pub(super) static SHARED: Interner<Compiled> = Interner::new();

pub(super) struct Compiled {
    text: Box<str>,
    regex: Regex,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PatternError {
    #[error("the regular expression is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("the regular expression is too complex: it compiles to over 1 MiB")]
    TooComplex,
    #[error("invalid regular expression: {0}")]
    Invalid(String),
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self, PatternError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(PatternError::TooLong);
        }
        // Names are short, so the faster engines gain little, and their tables can take megabytes.
        let engines = Regex::config()
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .utf8_empty(false)
            .auto_prefilter(false)
            .dfa(false)
            .hybrid(false)
            .onepass(false);
        let syntax = syntax::Config::new()
            .utf8(false)
            .unicode(false)
            .case_insensitive(true);
        let built = Regex::builder()
            .configure(engines)
            .syntax(syntax)
            .build(text);
        let regex = built.map_err(|error| {
            if error.size_limit().is_some() {
                return PatternError::TooComplex;
            }
            // The regex crate's message has an excerpt with a caret, and then the cause. Keep only
            // the cause, since our report shows the line of the Corefile.
            let report = error
                .syntax_error()
                .map_or(error.to_string(), ToString::to_string);
            PatternError::Invalid(report.rsplit("error: ").next().unwrap_or_default().into())
        })?;
        let text = text.into();
        Ok(Self(SHARED.intern(Compiled { text, regex })))
    }

    /// Estimates the peak memory in bytes. Matching stores every group for every state, so it grows
    /// with the number of groups.
    pub(super) fn memory(&self) -> usize {
        self.0.regex.memory_usage() * (1 + self.group_count())
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.regex.is_match(text)
    }

    /// Returns the whole match and then each group, if `text` matches. A group that did not take
    /// part in the match is empty.
    pub fn groups<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        let mut captures = self.0.regex.create_captures();
        self.0.regex.captures(text, &mut captures);
        if !captures.is_match() {
            return None;
        }
        let groups = captures
            .iter()
            .map(|group| group.and_then(|group| text.get(group.range())));
        Some(groups.map(Option::unwrap_or_default).collect())
    }

    /// How many items [`Pattern::groups`] gives.
    pub fn group_count(&self) -> usize {
        self.0.regex.captures_len()
    }

    pub fn group_index(&self, name: &str) -> Option<usize> {
        self.0.regex.group_info().to_index(PatternID::ZERO, name)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Compiled {}

impl Hash for Compiled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}
