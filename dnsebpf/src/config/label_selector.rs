//! Kubernetes' label selectors, in the syntax of `kubectl --selector`.
//!
//! A test compares this file with a real API server, and so it imports nothing from the crate.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;
use std::vec::IntoIter;

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
/// The longer ones come first.
const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", "<", ">", "(", ")", ","];
const MAX_NAME_LEN: usize = 63;
const MAX_PREFIX_LEN: usize = 253;
const NAME_RULE: &str =
    "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LabelSelector {
    text: String,
    /// Each label's key, and what must hold for it.
    requirements: Vec<(String, Requirement)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Requirement {
    Exists,
    IsAbsent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|(key, requirement)| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match requirement {
                Requirement::Exists => value.is_some(),
                Requirement::IsAbsent => value.is_none(),
                Requirement::In(values) => value.is_some_and(|it| values.contains(it)),
                Requirement::NotIn(values) => value.is_none_or(|it| !values.contains(it)),
                Requirement::Above(limit) => number().is_some_and(|it| it > *limit),
                Requirement::Below(limit) => number().is_some_and(|it| it < *limit),
            }
        })
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    /// Unlike Kubernetes, this refuses an empty selector, which an unset variable gives too easily.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_matches(SPACES);
        if text.is_empty() {
            return Err("it is empty, and so would select everything".into());
        }
        let mut parser = Parser(tokens(text).into_iter().peekable());
        let mut requirements = vec![parser.requirement()?];
        while parser.0.peek().is_some() {
            parser.expect(",", "`,` or the end")?;
            requirements.push(parser.requirement()?);
        }
        Ok(Self {
            text: text.to_owned(),
            requirements,
        })
    }
}

fn tokens(mut text: &str) -> Vec<&str> {
    let ends_word = |c| SPACES.contains(&c) || SYMBOLS.iter().any(|it| it.starts_with(c));
    let mut tokens = Vec::new();
    while !text.is_empty() {
        let len = match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => symbol.len(),
            None => text.find(ends_word).unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(len);
        tokens.push(token);
        text = rest.trim_start_matches(SPACES);
    }
    tokens
}

struct Parser<'a>(Peekable<IntoIter<&'a str>>);

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<(String, Requirement), String> {
        let is_negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word().ok_or_else(|| self.expected("a label's key"))?;
        check_key(key)?;
        if is_negated {
            return Ok((key.to_owned(), Requirement::IsAbsent));
        }
        let requirement = match self.0.next_if(|token| *token != ",") {
            None => Requirement::Exists,
            Some("=" | "==") => Requirement::In(vec![self.value()?]),
            Some("!=") => Requirement::NotIn(vec![self.value()?]),
            Some("in") => Requirement::In(self.values()?),
            Some("notin") => Requirement::NotIn(self.values()?),
            Some(">") => Requirement::Above(self.number()?),
            Some("<") => Requirement::Below(self.number()?),
            Some(other) => {
                return Err(format!(
                    "expected =, ==, !=, in, notin, > or < after {key:?}, but found {other:?}"
                ));
            }
        };
        Ok((key.to_owned(), requirement))
    }

    /// A value may be empty.
    fn value(&mut self) -> Result<String, String> {
        match self.word() {
            Some(value) if !is_name(value) => {
                Err(format!("the value {value:?} must be {NAME_RULE}"))
            }
            value => Ok(value.unwrap_or_default().to_owned()),
        }
    }

    fn values(&mut self) -> Result<Vec<String>, String> {
        self.expect("(", "`(` and a list of values")?;
        let mut values = vec![self.value()?];
        while self.0.next_if_eq(&")").is_none() {
            self.expect(",", "`,` or `)`")?;
            values.push(self.value()?);
        }
        // The API server reads commas in pairs, and refuses a pair at the end.
        let last_commas = values[1..]
            .iter()
            .rev()
            .take_while(|it| it.is_empty())
            .count();
        if last_commas > 0 && last_commas % 2 == 0 {
            return Err(r#"expected a value after `,,`, but found ")""#.into());
        }
        Ok(values)
    }

    fn number(&mut self) -> Result<i64, String> {
        let value = self.value()?;
        (value.parse()).map_err(|_| format!("> and < take a whole number, but found {value:?}"))
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !SYMBOLS.contains(token))
    }

    fn expect(&mut self, symbol: &'a str, wanted: &str) -> Result<&'a str, String> {
        (self.0.next_if_eq(&symbol)).ok_or_else(|| self.expected(wanted))
    }

    fn expected(&mut self, wanted: &str) -> String {
        match self.0.peek() {
            Some(token) => format!("expected {wanted}, but found {token:?}"),
            None => format!("expected {wanted}, but the selector ends"),
        }
    }
}

fn check_key(key: &str) -> Result<(), String> {
    let name = match key.split_once('/') {
        Some((prefix, _)) if !is_domain(prefix) => {
            return Err(format!(
                "the key {key:?} must have a domain name in lower case before its `/`"
            ));
        }
        Some((_, name)) => name,
        None => key,
    };
    match is_name(name) {
        true => Ok(()),
        false => Err(format!(
            "the key {key:?} must be {NAME_RULE}, after any `DOMAIN/`"
        )),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LEN && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_domain(text: &str) -> bool {
    let is_label = |label| is_word(label, |c| matches!(c, 'a'..='z' | '0'..='9'), "-");
    text.len() <= MAX_PREFIX_LEN && text.split('.').all(is_label)
}

/// Whether it is made of letters, with some of `joiners` between them.
fn is_word(text: &str, is_letter: fn(char) -> bool, joiners: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || joiners.contains(c))
}
