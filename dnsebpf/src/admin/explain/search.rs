//! The names that libc tries for one look-up, and when it stops.

use std::collections::VecDeque;

use anyhow::Result;

use crate::admin::name_filter::parse_name;
use crate::admin::protocol::explain::Libc;
use crate::compare::Summary;
use crate::wire::Name;

pub struct Search {
    libc: Libc,
    as_given: Name,
    untried: VecDeque<Name>,
    /// Whether the name under way is the one that was given.
    is_trying_as_given: bool,
}

impl Search {
    pub fn new(text: &str, domains: &[String], ndots: usize, libc: Libc) -> Result<Self> {
        let as_given = parse_name(Some(text))?;
        let has_enough_dots = text.matches('.').count() >= ndots;
        let is_searched = !text.ends_with('.') && (libc == Libc::Glibc || !has_enough_dots);
        let domains = domains.iter().filter(|_| is_searched);
        // A name that would be too long is skipped.
        let longer = domains.filter_map(|domain| format!("{text}.{domain}").parse().ok());
        let mut untried: VecDeque<Name> = longer.collect();
        if has_enough_dots {
            untried.push_front(as_given.clone());
        } else {
            untried.push_back(as_given.clone());
        }
        Ok(Self {
            libc,
            as_given,
            untried,
            is_trying_as_given: false,
        })
    }

    pub fn next_name(&mut self) -> Option<Name> {
        let name = self.untried.pop_front()?;
        self.is_trying_as_given = name == self.as_given;
        Some(name)
    }

    /// Takes the answer for the latest name, if there was one.
    pub fn note(&mut self, answer: Option<&Summary>) {
        let rcode = answer.map(|answer| answer.rcode.as_str());
        let is_found = answer.is_some_and(|it| it.rcode == "NOERROR" && !it.records.is_empty());
        match (self.libc, rcode) {
            _ if is_found => self.untried.clear(),
            (_, Some("NXDOMAIN")) | (Libc::Glibc, Some("NOERROR" | "SERVFAIL")) => {}
            (Libc::Glibc, _) if self.is_trying_as_given => {}
            (Libc::Glibc, _) => self.untried.retain(|name| *name == self.as_given),
            (Libc::Musl, _) => self.untried.clear(),
        }
    }
}

#[cfg(test)]
mod tests {
    use Libc::{Glibc, Musl};

    use super::*;

    /// The names that are tried, if the first gets `first` and the others NXDOMAIN.
    fn tried(text: &str, libc: Libc, first: &str) -> String {
        let mut search = Search::new(text, &["x".into(), "y.".into()], 2, libc).unwrap();
        let mut names = Vec::new();
        while let Some(name) = search.next_name() {
            let reply = if names.is_empty() { first } else { "NXDOMAIN" };
            let (rcode, record) = reply.split_once(' ').unwrap_or((reply, ""));
            let answer = Summary {
                rcode: rcode.to_owned(),
                records: record.lines().map(str::to_owned).collect(),
            };
            search.note(Some(&answer).filter(|_| reply != "silence"));
            names.push(name.to_string());
        }
        names.join(" ")
    }

    #[test]
    fn each_libc_tries_its_own_names() {
        let long = vec!["a".repeat(62); 4].join(".") + "a";
        for (text, libc, first, expected) in [
            ("a.b", Glibc, "NXDOMAIN", "a.b.x. a.b.y. a.b."),
            ("a.b", Musl, "NXDOMAIN", "a.b.x. a.b.y. a.b."),
            ("a.", Glibc, "NXDOMAIN", "a."),
            ("a.b.c", Glibc, "NXDOMAIN", "a.b.c. a.b.c.x. a.b.c.y."),
            ("a.b.c", Glibc, "REFUSED", "a.b.c. a.b.c.x. a.b.c.y."),
            ("a.b.c", Musl, "NXDOMAIN", "a.b.c."),
            ("a", Glibc, "NOERROR A 192.0.2.1", "a.x."),
            ("a", Glibc, "NOERROR", "a.x. a.y. a."),
            ("a", Musl, "NOERROR", "a.x."),
            ("a", Glibc, "SERVFAIL", "a.x. a.y. a."),
            ("a", Musl, "SERVFAIL", "a.x."),
            ("a", Glibc, "REFUSED", "a.x. a."),
            ("a", Glibc, "silence", "a.x. a."),
            (&long, Glibc, "NXDOMAIN", &format!("{long}.")),
        ] {
            assert_eq!(tried(text, libc, first), expected, "{libc:?} {first}");
        }
    }
}
