//! How `rewrite` matches names and makes new ones. Names are lower-case text with the final dot.

use crate::config::Pattern;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NameMatch {
    Exact(String),
    Prefix(String),
    Suffix(String),
    Substring(String),
    Regex(Pattern),
}

impl NameMatch {
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Prefix(prefix) => name.starts_with(prefix),
            Self::Suffix(suffix) => name.ends_with(suffix),
            Self::Substring(part) => name.contains(part),
            Self::Regex(pattern) => pattern.is_match(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rename {
    pub from: NameMatch,
    /// Replaces the part that matched. After a regex it replaces the whole name, with `{1}` for a group.
    pub to: String,
}

impl Rename {
    /// The new name, which may be invalid, if `name` matches.
    pub fn apply(&self, name: &str) -> Option<String> {
        let to = &self.to;
        match &self.from {
            NameMatch::Exact(exact) => (name == exact).then(|| to.clone()),
            NameMatch::Prefix(prefix) => {
                name.strip_prefix(prefix).map(|rest| format!("{to}{rest}"))
            }
            NameMatch::Suffix(suffix) => {
                name.strip_suffix(suffix).map(|rest| format!("{rest}{to}"))
            }
            NameMatch::Substring(part) => name.contains(part).then(|| name.replace(part, to)),
            NameMatch::Regex(pattern) => {
                let groups = pattern.groups(name)?;
                let piece = |(text, group): (&str, Option<usize>)| {
                    format!(
                        "{text}{}",
                        group.and_then(|group| groups.get(group)).unwrap_or(&"")
                    )
                };
                let renamed: String = pieces(to).map(piece).collect();
                // A group at the end of TO may bring its own final dot.
                Some(format!("{}.", renamed.trim_end_matches('.')))
            }
        }
    }

    pub(super) fn check_groups(&self) -> Result<(), String> {
        let count = match &self.from {
            NameMatch::Regex(pattern) => pattern.group_count(),
            _ => 0,
        };
        match pieces(&self.to).find_map(|(_, group)| group.filter(|&group| group >= count)) {
            Some(group) => Err(format!(
                "`{{{group}}}` refers to a group that the match does not have"
            )),
            None => Ok(()),
        }
    }
}

/// Splits a replacement into runs of text, each with the `{N}` that follows it.
fn pieces(replacement: &str) -> impl Iterator<Item = (&str, Option<usize>)> {
    replacement.split_inclusive('}').map(|piece| {
        let reference = || {
            let (text, digits) = piece.strip_suffix('}')?.rsplit_once('{')?;
            Some((text, Some(digits.parse().ok()?)))
        };
        reference().unwrap_or((piece, None))
    })
}
