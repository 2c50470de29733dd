//! Regular expressions of bounded size that compare by their text.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};

const MAX_TEXT_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!(
                "the regular expression is longer than {MAX_TEXT_BYTES} bytes"
            ));
        }
        match RegexBuilder::new(text)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
        {
            Ok(regex) => Ok(Self(regex)),
            Err(regex::Error::CompiledTooBig(_)) => {
                Err("the regular expression is too complex: it compiles to over 1 MiB".into())
            }
            Err(error) => {
                // The crate draws its own caret above the cause; ours points into the Corefile.
                let report = error.to_string();
                let cause = report.rsplit("error: ").next().unwrap_or_default();
                Err(format!("invalid regular expression: {cause}"))
            }
        }
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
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
