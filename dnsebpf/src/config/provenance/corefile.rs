//! Writes a configuration as one Corefile that means the same, with each part's source in comments.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display, Write};
use std::slice;

use super::lines::{Directive, Line};
use super::outline::NO_FILE;
use super::{Outline, Place, Provenance};
use crate::config::directives::hosts::SYSTEM_FILE;
use crate::config::merge::HOSTS_TTL;
use crate::config::report::printable;
use crate::config::syntax::{MAX_IMPORTS, MAX_WORDS};
use crate::config::{
    Block, Hosts, Key, LeftToClusterDns, SourceStatus, Template, Zone, Zones, servers, values,
};

const INDENT: &str = "    ";
/// Where comments start, unless the line is longer.
const COMMENT_COLUMN: usize = 48;

struct Writer<'a> {
    out: &'a mut dyn Write,
    /// How many words the text has, once its snippets are expanded.
    words: usize,
}

impl Provenance {
    /// `sources` and `left` say which sources are not in force, to be named at the top.
    pub fn write_corefile(
        &self,
        sources: &[SourceStatus],
        left: &[LeftToClusterDns],
        out: &mut dyn Write,
    ) -> fmt::Result {
        let mut writer = Writer { out, words: 0 };
        self.write_preamble(sources, left, &mut writer)?;
        let snippet_words = self.write_hosts_snippets(&mut writer)?;
        let metrics = (self.outlines.iter()).find_map(|(_, it)| it.find("prometheus", 0));
        let (blocks, mut imports) = (self.config.blocks.iter().zip(&self.outlines), 0);
        for ((block, (place, outline)), snippets) in blocks.zip(self.fragments_by_block()) {
            writeln!(writer.out)?;
            writer.line(0, format_args!("{} {{", header(block)), Some(place))?;
            writer.inherited(block, outline, metrics.as_ref())?;
            writer.directives(block, place, outline)?;
            imports += snippets.len();
            for index in snippets {
                let (source, _) = &self.hosts_fragments[index];
                writer.line(1, format_args!("import hosts-{}", index + 1), Some(source))?;
                writer.words += snippet_words[index];
            }
            writeln!(writer.out, "}}")?;
        }
        if writer.words > MAX_WORDS || imports > MAX_IMPORTS {
            writer.comment(format_args!(
                "This is too long to load: the limits are {MAX_WORDS} words with snippets expanded, and \
                 {MAX_IMPORTS} imports. Move the hosts entries into a file."
            ))?;
        }
        Ok(())
    }

    fn write_preamble(
        &self,
        sources: &[SourceStatus],
        left: &[LeftToClusterDns],
        writer: &mut Writer,
    ) -> fmt::Result {
        writer.comment("The configuration in force, with the source of each part.")?;
        writer
            .comment("Run it with the same flags, and without the ConfigMaps that it includes.")?;
        for SourceStatus { name, error } in sources {
            let Some(error) = error else { continue };
            let instead = match self.versions.contains_key(name) {
                true => "its last good version is shown",
                false => "no version of it applies",
            };
            writer.comment(format_args!("Set aside: {name}, and {instead}: {error}"))?;
        }
        for LeftToClusterDns { source, only_for } in left {
            let zones = only_for.iter().map(|it| format!(", for {}", it.join(" ")));
            let zones: String = zones.collect();
            writer.comment(format_args!("Left to cluster DNS: {source}{zones}"))?;
        }
        Ok(())
    }

    /// Writes a snippet for each hosts fragment, and returns how many words each has.
    fn write_hosts_snippets(&self, writer: &mut Writer) -> Result<Vec<usize>, fmt::Error> {
        let mut counts = Vec::new();
        for (index, (source, entries)) in self.hosts_fragments.iter().enumerate() {
            let words_before = writer.words;
            writeln!(writer.out)?;
            writer.line(0, format_args!("(hosts-{}) {{", index + 1), Some(source))?;
            writer.line(1, format_args!("hosts {NO_FILE} . {{"), NO_COMMENT)?;
            let mut entries = entries.iter().peekable();
            while let Some(first) = entries.next() {
                let mut text = first.to_string();
                while let Some(alias) = entries.next_if(|it| it.line == first.line) {
                    write!(text, " {}", alias.spelled_name())?;
                }
                writer.line(2, text, Some(&format_args!("line {}", first.line)))?;
            }
            writer.line(2, format_args!("ttl {HOSTS_TTL}"), NO_COMMENT)?;
            writer.line(2, "fallthrough", NO_COMMENT)?;
            writeln!(writer.out, "{INDENT}}}\n}}")?;
            counts.push(std::mem::replace(&mut writer.words, words_before) - words_before);
        }
        Ok(counts)
    }

    /// For each block, the hosts fragments that can answer a query there. Every block has them all,
    /// but written out that would be too long to load.
    fn fragments_by_block(&self) -> impl Iterator<Item = BTreeSet<usize>> {
        let keys = self.config.blocks.iter().flat_map(|block| &block.keys);
        let mut within: HashMap<&[u8], Vec<usize>> = HashMap::new();
        let mut wildcards_above = within.clone();
        for Key { zone, .. } in keys {
            within.insert(zone.wire(), Vec::new());
            wildcards_above.extend(zone.ancestors().skip(1).map(|it| (it, Vec::new())));
        }
        for (index, (_, entries)) in self.hosts_fragments.iter().enumerate() {
            let note = |list: Option<&mut Vec<usize>>| {
                if let Some(list) = list.filter(|list| list.last() != Some(&index)) {
                    list.push(index);
                }
            };
            for entry in entries.iter() {
                let mut names = vec![Zone::from_wire(entry.name)];
                if entry.is_wildcard() {
                    note(wildcards_above.get_mut(entry.name));
                } else {
                    names.extend(Zone::reverse_of_network(entry.address.into()));
                }
                for zone in names.iter().flat_map(Zone::ancestors) {
                    note(within.get_mut(zone));
                }
            }
        }
        self.config.blocks.iter().map(move |block| {
            // A rule can turn the name into any other.
            if !block.rewrite.is_empty() {
                return (0..self.hosts_fragments.len()).collect();
            }
            let of_zone = |key: &Key| {
                let above = key.zone.ancestors().skip(1);
                let above = above.flat_map(|zone| &wildcards_above[zone]);
                Vec::from_iter(within[key.zone.wire()].iter().chain(above).copied())
            };
            block.keys.iter().flat_map(of_zone).collect()
        })
    }
}

const NO_COMMENT: Option<&dyn Display> = None;

impl Writer<'_> {
    fn comment(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.out, "# {}", printable(text.to_string().chars()))
    }

    fn line(
        &mut self,
        depth: usize,
        text: impl Display,
        comment: Option<&dyn Display>,
    ) -> fmt::Result {
        let line = format!("{}{text}", INDENT.repeat(depth));
        self.words += line.split_whitespace().filter(|&it| it != "{").count();
        let Some(comment) = comment else {
            return writeln!(self.out, "{line}");
        };
        write!(self.out, "{line:COMMENT_COLUMN$} ")?;
        self.comment(comment)
    }

    /// What a fragment's block takes from the Corefile.
    fn inherited(
        &mut self,
        block: &Block,
        outline: &Outline,
        metrics: Option<&Directive>,
    ) -> fmt::Result {
        let comment: Option<&dyn Display> = Some(&"as in the Corefile");
        if !block.bind.is_empty() && outline.find("bind", 0).is_none() {
            let addresses: Vec<_> = block.bind.iter().map(ToString::to_string).collect();
            self.line(1, format_args!("bind {}", addresses.join(" ")), comment)?;
        }
        match metrics {
            Some(metrics) if block.prometheus && outline.find("prometheus", 0).is_none() => {
                self.line(1, metrics.head.text, comment)
            }
            _ => Ok(()),
        }
    }

    fn directives(&mut self, block: &Block, place: &Place, outline: &Outline) -> fmt::Result {
        let mut zoned = Zoned::of(block);
        for directive in outline.directives() {
            let head = &directive.head;
            let mut options = directive.options().peekable();
            let has_options = options.peek().is_some();
            let brace = if has_options { " {" } else { "" };
            let text = format!("{}{}{brace}", head.text, zoned.missing_words(head));
            // Within the built-in Corefile, the block's own comment says it all.
            let is_news = head.place.number().is_some() || head.place.source != place.source;
            self.line(1, text, is_news.then_some(&head.place))?;
            for option in options {
                let is_foreign = option.place.source != head.place.source;
                self.line(2, option.text, is_foreign.then_some(&option.place))?;
            }
            if has_options {
                writeln!(self.out, "{INDENT}}}")?;
            }
        }
        Ok(())
    }
}

/// The directives whose zones default to their block's. A block that was divided no longer has the
/// zones that they were given.
struct Zoned<'a> {
    block: &'a Block,
    own: Zones,
    templates: slice::Iter<'a, Template>,
    hosts: slice::Iter<'a, Hosts>,
}

impl<'a> Zoned<'a> {
    fn of(block: &'a Block) -> Self {
        Self {
            block,
            own: servers::zones_of(block),
            templates: block.template.iter(),
            hosts: block.hosts.iter(),
        }
    }

    /// What to add to the line of the block's next directive, so that it keeps its zones.
    fn missing_words(&mut self, head: &Line) -> String {
        let words: Vec<&str> = head.words().take(4).collect();
        let is_ttl = |word: &str| word.parse::<f64>().is_ok() || values::duration(word).is_ok();
        let (zones, is_default) = match words[..] {
            ["cache", ref rest @ ..] => (
                self.block.cache.as_ref().map(|it| &it.zones),
                rest.len() <= 1 && rest.iter().all(|word| is_ttl(word)),
            ),
            ["kubernetes"] => (self.block.kubernetes.as_ref().map(|it| &it.zones), true),
            ["template", ..] => (self.templates.next().map(|it| &it.zones), words.len() <= 3),
            ["hosts", ..] => (self.hosts.next().map(|it| &it.zones), words.len() <= 2),
            _ => (None, false),
        };
        let Some(zones) = zones.filter(|&zones| is_default && *zones != self.own) else {
            return String::new();
        };
        let file = (words == ["hosts"]).then(|| SYSTEM_FILE.to_owned());
        let added = file.into_iter().chain(zones.0.iter().map(Zone::to_string));
        added.map(|word| format!(" {word}")).collect()
    }
}

/// A block's keys.
pub(super) fn header(block: &Block) -> String {
    let keys: Vec<_> = block.keys.iter().map(spell_key).collect();
    keys.join(" ")
}

pub(super) fn spell_key(Key { zone, port }: &Key) -> String {
    format!("{}:{port}", zone.without_final_dot())
}
