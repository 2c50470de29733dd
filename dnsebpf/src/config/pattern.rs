//! Regular expressions of bounded size that compare by their text.

use std::hash::{Hash, Hasher};
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

const MAX_TEXT_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Like names, it ignores case. As in RE2, `\w`, `\d` and `\s` are ASCII.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }

    /// The whole match and then each group. A group that took no part is empty.
    pub fn groups<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        let captures = self.0.captures(text.as_bytes())?;
        let groups = captures
            .iter()
            .map(|group| group.and_then(|group| text.get(group.range())));
        Some(groups.map(Option::unwrap_or_default).collect())
    }

    /// How many items [`Pattern::groups`] gives.
    pub fn group_count(&self) -> usize {
        self.0.captures_len()
    }

    pub fn group_index(&self, name: &str) -> Option<usize> {
        self.0.capture_names().position(|known| known == Some(name))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!(
                "the regular expression is longer than {MAX_TEXT_BYTES} bytes"
            ));
        }
        let mut builder = RegexBuilder::new(text);
        builder
            .unicode(false)
            .case_insensitive(true)
            .size_limit(MAX_COMPILED_BYTES);
        builder.build().map(Self).map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => {
                "the regular expression is too complex: it compiles to over 1 MiB".into()
            }
            error => {
                // The crate draws its own caret above the cause; ours points into the Corefile.
                let report = error.to_string();
                let cause = report.rsplit("error: ").next().unwrap_or_default();
                format!("invalid regular expression: {cause}")
            }
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}
