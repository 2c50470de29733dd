//! `template CLASS TYPE [ZONES...]`

mod parse;
mod record;
mod render;
mod tokens;

use std::collections::BTreeSet;

use hickory_proto::rr::Record;

pub(in crate::config) use self::parse::{Expression, Field, Function, Part};
pub use self::render::TemplateData;
use super::args::{Args, Table, set};
use crate::config::report::Parsed;
use crate::config::syntax::Word;
use crate::config::values::{self, number, text};
use crate::config::{Block, Pattern, Zones};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    pub class: u16,
    pub record_type: u16,
    pub zones: Zones,
    /// The `match` expressions. Without any, this holds one that matches every name.
    pub patterns: Vec<Pattern>,
    pub answer: Vec<RecordTemplate>,
    pub authority: Vec<RecordTemplate>,
    pub additional: Vec<RecordTemplate>,
    pub rcode: u16,
    /// An extended error's code and text (RFC 8914).
    pub extended_error: Option<(u16, String)>,
    pub fallthrough: Zones,
}

/// A Go text template that yields one line of a zone file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordTemplate {
    pub text: String,
    pub(in crate::config) parts: Vec<Part>,
    /// The groups that it reads as `.Group.NAME`.
    pub(in crate::config) groups: Vec<String>,
    /// Whether it reads the client's address or the message ID.
    pub depends_on_client: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("cannot expand the template: {0}")]
    Expansion(String),
    #[error("the template gave `{line}`, which is not a record: {cause}")]
    Record { line: String, cause: String },
}

impl RecordTemplate {
    fn parse(text: &str) -> Result<Self, String> {
        let (parts, reads) = parse::parse(text)?;
        // Most templates fill in only the owner name, so the rest of the record can be checked at
        // load.
        let sample = match parts.as_slice() {
            [] => return Err("the template is empty".into()),
            [Part::Text(line)] => Some(line.clone()),
            [
                Part::Print(Expression::Field(Field::Name | Field::Zone)),
                Part::Text(rest),
            ] => Some(format!("example.{rest}")),
            _ => None,
        };
        if let Some(line) = sample {
            record::parse(&line).map_err(|cause| format!("not a record: {cause}"))?;
        }
        let is_of_client = |field: &Field| matches!(field, Field::Remote | Field::MessageId);
        Ok(Self {
            text: text.into(),
            parts,
            depends_on_client: reads.fields.iter().any(is_of_client),
            groups: reads.groups,
        })
    }

    /// Returns `None` if the template expands to nothing but white space.
    pub fn render(&self, data: &TemplateData) -> Result<Option<Record>, TemplateError> {
        let mut line = String::new();
        data.write(&self.parts, &mut line)
            .map_err(TemplateError::Expansion)?;
        if line.trim().is_empty() {
            return Ok(None);
        }
        record::parse(&line)
            .map(Some)
            .map_err(|cause| TemplateError::Record { line, cause })
    }
}

const OPTIONS: Table<Template> = &[
    ("additional", |template, args| {
        records(&mut template.additional, args)
    }),
    ("answer", |template, args| {
        records(&mut template.answer, args)
    }),
    ("authority", |template, args| {
        records(&mut template.authority, args)
    }),
    ("ederror", |template, args| {
        let code = args.value("a code", number(0..=u16::MAX))?;
        set(
            &mut template.extended_error,
            Some((code, args.optional(text)?.unwrap_or_default())),
        )
    }),
    ("fallthrough", |template, args| {
        set(&mut template.fallthrough, args.zones_or(Zones::all()))
    }),
    ("match", |template, args| {
        let cx = args.cx;
        let patterns = args.at_least_one("a regular expression", |word| cx.pattern(word))?;
        template.patterns.extend(patterns);
        Ok(())
    }),
    ("rcode", |template, args| {
        set(&mut template.rcode, args.value("an rcode", values::rcode)?)
    }),
    ("upstream", |_, args| {
        args.no_effect("CNAME targets are always resolved through this server")
    }),
];

pub(super) fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let mut template = Template::default();
    args.options(&mut template, OPTIONS);
    template.class = args.value("a class and a type, as in `template IN A`", values::class)?;
    template.record_type = args.value("a type after its class", values::record_type)?;
    template.zones = args.zones();
    if template.patterns.is_empty() {
        let any_name = args.name.parse(|_| args.cx.pattern(".*"))?;
        template.patterns.push(any_name);
    }
    let records = [&template.answer, &template.authority, &template.additional];
    let groups = records
        .into_iter()
        .flatten()
        .flat_map(|record| &record.groups);
    for group in BTreeSet::from_iter(groups) {
        let has_group = |pattern: &Pattern| pattern.group_index(group).is_some();
        if !template.patterns.iter().any(has_group) {
            return Err(args.name.problem(format!(
                "no `match` has a group `{group}`: name one with (?P<{group}>...)"
            )));
        }
    }
    for section in [
        &mut template.answer,
        &mut template.authority,
        &mut template.additional,
    ] {
        section.shrink_to_fit();
    }
    template.patterns.shrink_to_fit();
    args.keep(&mut block.template, template)
}

fn records(section: &mut Vec<RecordTemplate>, args: &mut Args) -> Parsed {
    let has_space = |word: &Word| word.text().contains(char::is_whitespace);
    if args.words.len() > 1 && !args.words.iter().any(has_space) {
        return Err(args.name.problem("put the whole record in double quotes"));
    }
    let (cx, span) = (args.cx, &args.name.span);
    let read = |text: &str| {
        let record = RecordTemplate::parse(text)?;
        // The syntax tree holds the text again, and the names of groups a third time.
        cx.charge(span, parse::memory(&record.parts) + 2 * text.len());
        Ok(record)
    };
    section.extend(args.at_least_one("a record", read)?);
    Ok(())
}
