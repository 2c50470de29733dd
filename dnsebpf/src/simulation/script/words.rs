//! Reads one step of a script, word by word.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hickory_proto::rr::RecordType;

use crate::client::Transport;
use crate::config::parse_duration;

pub struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    pub fn new(step: &'a str) -> Self {
        Self(step.split_whitespace().collect())
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.0.first().copied()
    }

    pub fn next(&mut self) -> Result<&'a str> {
        ensure!(!self.0.is_empty(), "the step ends too soon");
        Ok(self.0.remove(0))
    }

    /// Takes the words of `phrase`, if they come next.
    pub fn accept(&mut self, phrase: &str) -> bool {
        let phrase: Vec<_> = phrase.split(' ').collect();
        let is_next = self.0.starts_with(&phrase);
        if is_next {
            self.0.drain(..phrase.len());
        }
        is_next
    }

    pub fn require(&mut self, phrase: &str) -> Result<()> {
        ensure!(self.accept(phrase), "expected `{phrase}`");
        Ok(())
    }

    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.0).join(" ")
    }

    pub fn end(self) -> Result<()> {
        ensure!(self.0.is_empty(), "unexpected `{}`", self.0.join(" "));
        Ok(())
    }

    pub fn parse<T: FromStr<Err: Display>>(&mut self) -> Result<T> {
        let word = self.next()?;
        word.parse().map_err(|error| anyhow!("`{word}`: {error}"))
    }

    pub fn duration(&mut self) -> Result<Duration> {
        parse_duration(self.next()?).map_err(|error| anyhow!("{error}"))
    }

    pub fn count(&mut self) -> Result<RangeInclusive<usize>> {
        range(self.next()?)
    }

    pub fn record_type(&mut self) -> Result<Option<RecordType>> {
        self.accept("type").then(|| self.parse()).transpose()
    }

    pub fn transport(&mut self) -> Option<Transport> {
        let mut transports = [Transport::Udp, Transport::Tcp].into_iter();
        transports.find(|transport| self.accept(&format!("over {}", transport.name())))
    }

    /// One name, or one for each number of the range in its braces.
    pub fn names(&mut self) -> Result<Vec<String>> {
        let word = self.next()?;
        let Some((before, rest)) = word.split_once('{') else {
            return Ok(vec![word.to_owned()]);
        };
        let (numbers, after) = rest.split_once('}').context("expected `}`")?;
        let name = |number| format!("{before}{number}{after}");
        Ok(range(numbers)?.map(name).collect())
    }
}

fn range(word: &str) -> Result<RangeInclusive<usize>> {
    let (first, last) = word.split_once("..").unwrap_or((word, word));
    let range = first.parse()?..=last.parse()?;
    ensure!(!range.is_empty(), "`{word}` is empty");
    Ok(range)
}
