//! What the benchmark asks.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::rr::{Name, RecordType};

use crate::config::parse_record_type;

/// The `ndots` option that kubelet gives every pod.
const NDOTS: usize = 5;
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: usize = 255;
/// A length byte and 16 hexadecimal digits.
const UNIQUE_LABEL_BYTES: usize = 17;
const CLASS_IN: u16 = 1;

/// A question section, as sent.
pub type Question = Vec<u8>;

/// What an application waits for. The questions of a step go out together, and the next step
/// follows only if none of them brought a record.
pub type Lookup = Vec<Vec<Question>>;

pub enum Workload {
    /// These look-ups in turn, over and over.
    Cycle { lookups: Vec<Lookup>, next: usize },
    /// A name that was never asked before, directly below the parent's.
    Unique { parent: Question, next: u64 },
}

impl Workload {
    pub fn hits(name: &str) -> Result<Self> {
        Ok(Self::cycle(vec![single(question(name, RecordType::A)?)]))
    }

    pub fn misses(parent: &str) -> Result<Self> {
        let question = question(parent, RecordType::A)?;
        ensure!(
            question.len() - 4 + UNIQUE_LABEL_BYTES <= MAX_NAME_BYTES,
            "{parent} is too long to put a label in front of it"
        );
        Ok(Self::Unique {
            parent: question,
            next: rand::random(),
        })
    }

    /// Walks the search list as libc does, asking for A and AAAA at once.
    pub fn search(name: &str, domains: &[String]) -> Result<Self> {
        let mut candidates = Vec::new();
        if !name.ends_with('.') {
            candidates.extend(domains.iter().map(|domain| format!("{name}.{domain}")));
        }
        let as_given = if name.matches('.').count() >= NDOTS {
            0
        } else {
            candidates.len()
        };
        candidates.insert(as_given, name.to_owned());
        let both = |name: &String| {
            Ok(vec![
                question(name, RecordType::A)?,
                question(name, RecordType::AAAA)?,
            ])
        };
        Ok(Self::cycle(vec![
            candidates.iter().map(both).collect::<Result<_>>()?,
        ]))
    }

    /// Reads dnsperf's format: a name and a type on each line.
    pub fn file(path: &Path) -> Result<Self> {
        let shown = path.display();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {shown}"))?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_BYTES,
            "{shown} is larger than {} MiB",
            MAX_FILE_BYTES >> 20
        );
        let text = String::from_utf8_lossy(&bytes);
        let mut lookups = Vec::new();
        for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
            let parsed = parse_line(line).with_context(|| format!("{shown}:{}", index + 1))?;
            lookups.extend(parsed.map(single));
        }
        ensure!(!lookups.is_empty(), "{shown} holds no query");
        Ok(Self::cycle(lookups))
    }

    fn cycle(lookups: Vec<Lookup>) -> Self {
        Self::Cycle { lookups, next: 0 }
    }

    /// Starts over, so that every server is asked the same. Unique names stay unique.
    pub fn rewind(&mut self) {
        if let Self::Cycle { next, .. } = self {
            *next = 0;
        }
    }

    pub fn next_lookup(&mut self) -> Lookup {
        match self {
            Self::Cycle { lookups, next } => {
                let lookup = lookups[*next].clone();
                *next = (*next + 1) % lookups.len();
                lookup
            }
            Self::Unique { parent, next } => {
                *next = next.wrapping_add(1);
                single([format!("\x10{next:016x}").as_bytes(), parent].concat())
            }
        }
    }
}

fn single(question: Question) -> Lookup {
    vec![vec![question]]
}

fn parse_line(line: &str) -> Result<Option<Question>> {
    let words: Vec<_> = line
        .split_whitespace()
        .take_while(|word| !word.starts_with([';', '#']))
        .collect();
    match words[..] {
        [] => Ok(None),
        [name, kind] => {
            let kind = parse_record_type(kind).map_err(anyhow::Error::msg)?;
            question(name, kind.into()).map(Some)
        }
        _ => bail!("expected a name and a type, such as `example.com A`"),
    }
}

fn question(name: &str, kind: RecordType) -> Result<Question> {
    let parsed = Name::from_ascii(name).with_context(|| format!("{name:?} is not a DNS name"))?;
    let mut bytes = Vec::new();
    for label in parsed.iter() {
        bytes.push(label.len() as u8);
        bytes.extend(label);
    }
    bytes.push(0);
    bytes.extend(u16::from(kind).to_be_bytes());
    bytes.extend(CLASS_IN.to_be_bytes());
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn searched(name: &str) -> Vec<Question> {
        let lookup = Workload::search(name, &["svc.test".into()])
            .unwrap()
            .next_lookup();
        lookup.into_iter().map(|step| step[0].clone()).collect()
    }

    #[test]
    fn search_order_follows_ndots() {
        let a = |name| question(name, RecordType::A).unwrap();
        assert_eq!(searched("web"), [a("web.svc.test"), a("web")]);
        assert_eq!(searched("web."), [a("web")]);
        assert_eq!(
            searched("a.b.c.d.e.f"),
            [a("a.b.c.d.e.f"), a("a.b.c.d.e.f.svc.test")]
        );
    }

    #[test]
    fn query_lines_take_comments_case_and_numbered_types() {
        assert_eq!(parse_line(" ; nothing").unwrap(), None);
        assert_eq!(
            parse_line("a.b\tmx # mail\r").unwrap().unwrap(),
            b"\x01a\x01b\0\0\x0f\0\x01"
        );
        assert_eq!(
            parse_line(". TYPE258").unwrap().unwrap(),
            b"\0\x01\x02\0\x01"
        );
        for bad in ["a.b", "a.b A-", "a..b A", "a.b A extra"] {
            assert!(parse_line(bad).is_err(), "{bad}");
        }
    }
}
