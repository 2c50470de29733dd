//! `hosts [FILE [ZONES...]]`

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::args::{Args, Table, set};
use crate::config::hosts::{EntriesBuilder, NumberedEntries};
use crate::config::inputs::Reach;
use crate::config::report::{Parsed, suggestion};
use crate::config::source::{self, Source};
use crate::config::syntax::{Node, Word};
use crate::config::values::{self, duration, seconds};
use crate::config::{Block, HostTable, Zones, memory};

pub(in crate::config) const SYSTEM_FILE: &str = "/etc/hosts";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hosts {
    /// The file or Kubernetes object that the entries came from.
    pub source: String,
    pub table: Arc<HostTable>,
    pub(in crate::config) zones: Zones,
    pub(in crate::config) ttl: u32,
    pub(in crate::config) reverse: bool,
    pub(in crate::config) fallthrough: Zones,
    /// Whether `fallthrough` also covers a listed name's types other than A, AAAA and PTR.
    pub(in crate::config) fallthrough_unsupported: bool,
}

struct Options {
    ttl: u32,
    reverse: bool,
    follow_file: bool,
    fallthrough: Zones,
    fallthrough_unsupported: bool,
}

const OPTIONS: Table<Options> = &[
    ("fallthrough", |options, args| {
        set(&mut options.fallthrough, args.zones_or(Zones::all()))
    }),
    ("fallthrough_unsupported", |options, _| {
        set(&mut options.fallthrough_unsupported, true)
    }),
    ("no_reverse", |options, _| set(&mut options.reverse, false)),
    ("reload", |options, args| {
        set(
            &mut options.follow_file,
            !args.value("a duration", duration)?.is_zero(),
        )
    }),
    ("ttl", |options, args| {
        options.ttl = args.value("a TTL", seconds(1..=65_535))?;
        args.ignore_rest();
        Ok(())
    }),
];

/// The rest of a line that starts with `no_reverse`, which CoreDNS reads as a line of its own.
fn after_no_reverse(line: &Node) -> Option<Node> {
    let count = line.words().position(|word| !word.is("no_reverse"))?;
    let (name, arguments) = line.arguments[count.checked_sub(1)?..].split_first()?;
    Some(Node {
        name: name.clone(),
        arguments: arguments.into(),
        body: line.body.clone(),
    })
}

pub(super) fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let file = args.words.split_off_first();
    let zones = args.zones();
    let mut options = Options {
        ttl: 3600,
        reverse: true,
        follow_file: true,
        fallthrough: Zones::default(),
        fallthrough_unsupported: false,
    };
    let mut inline = EntriesBuilder::default();
    for line in args.take_body() {
        let rest = after_no_reverse(line);
        options.reverse &= rest.is_none();
        let line = rest.as_ref().unwrap_or(line);
        if args.option(line, &mut options, OPTIONS) {
            continue;
        }
        if line.body.is_some() {
            (args.cx).error(line.name.problem("a hosts entry takes no block"));
        } else if let Err(problem) = add_entry(line, &mut inline) {
            // CoreDNS skips a bad line, as it does in a file, unless that follows `fallthrough`.
            match options.fallthrough.0.is_empty() {
                true => args.cx.slip(problem),
                false => args.cx.error(problem),
            }
        }
    }
    if options.fallthrough_unsupported && options.fallthrough.0.is_empty() {
        return Err(args.missing("`fallthrough` beside `fallthrough_unsupported`"));
    }
    let inline = inline.finish(&args.name.span, args.cx, |problem| args.cx.error(problem));
    let inline = inline.entries;
    let (source, from_file) = if args.cx.restricted {
        // AKS tells users to write a made-up file name in order to reach the ZONES argument. So a
        // bare name beside inline entries is ignored, and anything else is an attempt to read a file.
        if let Some(file) = file
            && (file.text().contains('/') || inline.count() == 0)
        {
            args.cx
                .require_trust(&file.span, "read the node's files: list the entries inline")?;
        }
        (args.name.span.source.name.to_string(), None)
    } else {
        let path = file.map_or(SYSTEM_FILE, Word::text);
        let word = file.unwrap_or(args.name);
        let entries = file_entries(Path::new(path), word, options.follow_file, args)?;
        (path.into(), entries.map(|numbered| numbered.entries))
    };
    let Options {
        ttl,
        reverse,
        fallthrough,
        fallthrough_unsupported,
        ..
    } = options;
    args.charge(size_of::<HostTable>() + source.len() + 6 * memory::ALLOCATION);
    let hosts = Hosts {
        source,
        table: HostTable::of_directive(inline, from_file),
        zones,
        ttl,
        reverse,
        fallthrough,
        fallthrough_unsupported,
    };
    args.keep(&mut block.hosts, hosts)
}

fn add_entry(line: &Node, entries: &mut EntriesBuilder) -> Parsed {
    let first = line.name.text();
    if values::ip(first).is_err()
        && let Some(hint) = suggestion(first, OPTIONS.iter().map(|(name, _)| *name))
    {
        let message = format!("`hosts` has no option `{first}`{hint}");
        return Err(line.name.problem(message));
    }
    entries.add_line(&line.name, line.arguments.iter().cloned())
}

/// Reads a file only for the first directive that names it.
fn file_entries(
    path: &Path,
    word: &Word,
    follow: bool,
    args: &Args,
) -> Parsed<Option<NumberedEntries>> {
    let inputs = args.cx.facts.inputs;
    if inputs.reach < Reach::Node && path == SYSTEM_FILE {
        return Ok(None);
    }
    if follow {
        inputs.watch(path);
    }
    if let Some(known) = args.cx.hosts_files.borrow().get(path) {
        return Ok(known.clone());
    }
    args.charge(memory::FILE);
    let entries = read_file(path, word, args)?;
    let mut files = args.cx.hosts_files.borrow_mut();
    files.insert(path.into(), entries.clone());
    Ok(entries)
}

/// Other programs write hosts files, so a bad line or a file that does not exist yet is only a
/// warning.
fn read_file(path: &Path, word: &Word, args: &Args) -> Parsed<Option<NumberedEntries>> {
    let (cx, name) = (args.cx, path.display().to_string());
    match cx.facts.inputs.read_unwatched(path) {
        Ok(text) => {
            let source = Source::shared(name, source::normalised(text), "");
            let entries = EntriesBuilder::read(&source, cx, |problem| cx.warn(problem));
            Ok(Some(entries))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            cx.warn(word.problem(format!("the hosts file {name} does not exist yet")));
            Ok(None)
        }
        Err(_) if path.is_dir() => {
            cx.warn(word.problem(format!("the hosts file {name} is a directory")));
            Ok(None)
        }
        Err(error) => Err(word.problem(format!("cannot read the hosts file {name}: {error}"))),
    }
}
