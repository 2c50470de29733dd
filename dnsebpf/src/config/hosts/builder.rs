//! Reads hosts lines.

use std::net::IpAddr;
use std::sync::Arc;

use super::entries::{Entries, Index, Kind, Lines};
use super::{MAX_ADDRESSES, NumberedEntries};
use crate::config::context::Context;
use crate::config::report::{Parsed, Problem};
use crate::config::source::{Source, Span};
use crate::config::syntax::Word;
use crate::config::{Zone, values};

#[derive(Default)]
pub struct EntriesBuilder {
    exact: Lines,
    wildcards: Lines,
    /// The number of the line being read, if they all come from one text.
    number: u32,
}

impl EntriesBuilder {
    /// Reads a hosts file. Each bad line goes to `report`, and the rest still count.
    pub fn read(source: &Arc<Source>, cx: &Context, report: impl Fn(Problem)) -> NumberedEntries {
        let mut builder = Self::default();
        for line in source.text.lines() {
            builder.number += 1;
            let words = values::without_comment(line).split_whitespace();
            let mut words = words.map(|word| Word::new(source.span_of(word)));
            if let Some(address) = words.next()
                && let Err(problem) = builder.add_line(&address, words)
            {
                report(problem);
            }
            // `finish` reports this.
            if !cx.has_room_for(builder.exact.memory() + builder.wildcards.memory()) {
                break;
            }
        }
        builder.finish(&source.span(0..0), cx, report)
    }

    pub fn add_line(&mut self, address: &Word, names: impl Iterator<Item = Word>) -> Parsed {
        let ip = address.parse(parse_address)?;
        let mut names = names.peekable();
        if names.peek().is_none() {
            return Err(address.problem(format!("no name follows {ip}")));
        }
        // The good names after a bad one are still added. The first error is returned.
        let mut outcome = Ok(());
        for name in names {
            outcome = outcome.and(name.parse(|word| self.add(ip, word)));
        }
        outcome
    }

    fn add(&mut self, ip: IpAddr, word: &str) -> Result<(), String> {
        if word.trim_start_matches("*.").contains('*') || word.starts_with("*.*") {
            return Err(format!(
                "`{word}` is not a wildcard: `*` must be the whole first label, as in *.example.org"
            ));
        }
        let name: Zone = word.parse()?;
        match name.under_wildcard() {
            Some(parent) => self.wildcards.push(self.number, ip, parent.wire()),
            None => self.exact.push(self.number, ip, name.wire()),
        }
        Ok(())
    }

    /// Indexes the entries and counts their memory. Problems with them as a whole point at `span`.
    pub fn finish(self, span: &Span, cx: &Context, report: impl Fn(Problem)) -> NumberedEntries {
        let lines_memory = self.exact.memory() + self.wildcards.memory();
        cx.charge(span, size_of::<Entries>() + lines_memory);
        let index = |lines, kind: Kind| {
            Index::new(lines, |name| {
                report(span.problem(format!(
                    "`{}` has more addresses than the limit of {MAX_ADDRESSES}",
                    kind.spell(name)
                )))
            })
        };
        let (exact, exact_numbers) = index(self.exact, Kind::Exact);
        let (wildcards, wildcard_numbers) = index(self.wildcards, Kind::Wildcard);
        cx.charge_provenance(span, exact_numbers.memory() + wildcard_numbers.memory());
        NumberedEntries {
            entries: Entries::shared(exact, wildcards),
            numbers: Arc::new([exact_numbers, wildcard_numbers]),
        }
    }
}

/// Drops the interface from an address like `fe80::1%lo0`: it means nothing to a client.
pub(super) fn parse_address(word: &str) -> Result<IpAddr, String> {
    values::ip(word.split('%').next().unwrap_or_default())
}
