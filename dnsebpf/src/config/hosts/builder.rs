//! Reads hosts lines.

use std::net::IpAddr;
use std::sync::Arc;

use super::MAX_ADDRESSES;
use super::entries::{Entries, Index, Kind, Lines};
use crate::config::context::Context;
use crate::config::report::{Parsed, Problem, Source, Span};
use crate::config::syntax::Word;
use crate::config::{Zone, values};

#[derive(Default)]
pub struct EntriesBuilder {
    exact: Lines,
    wildcards: Lines,
}

impl EntriesBuilder {
    /// Reads a hosts file. Each bad line goes to `report`, and the rest still count.
    pub fn read(source: &Arc<Source>, cx: &Context, report: impl Fn(Problem)) -> Arc<Entries> {
        let mut builder = Self::default();
        for line in source.text.lines() {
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
        // Drop the interface from an address like `fe80::1%lo0`: it means nothing to a client.
        let ip = address.parse(|word| values::ip(word.split('%').next().unwrap_or_default()))?;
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
            Some(parent) => self.wildcards.push(ip, parent.wire()),
            None => self.exact.push(ip, name.wire()),
        }
        Ok(())
    }

    /// Indexes the entries and counts their memory. Problems with them as a whole point at `span`.
    pub fn finish(self, span: &Span, cx: &Context, report: impl Fn(Problem)) -> Arc<Entries> {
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
        Entries::shared(
            index(self.exact, Kind::Exact),
            index(self.wildcards, Kind::Wildcard),
        )
    }
}
