//! Finds the lines behind one answer. This reads through whole blocks and hosts files, so it does
//! not belong on the thread that answers queries.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::corefile::header;
use super::lines::{Directive, Line};
use super::{Outline, Place, Provenance};
use crate::config::hosts::{HostsKey, NumberedEntries};
use crate::config::{Block, Listing, built_in};

const MAX_LINES: usize = 16;
const MAX_TEXT_CHARS: usize = 200;

/// A line of configuration, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Citation {
    /// A file, or `NAMESPACE/CONFIGMAP/KEY`.
    pub source: String,
    /// Absent for a flag, and in the built-in Corefile.
    pub line: Option<u32>,
    /// With imports and variables expanded.
    pub text: String,
}

impl Citation {
    fn new(place: &Place, text: &str) -> Self {
        let mut chars = text.chars();
        let mut text: String = chars.by_ref().take(MAX_TEXT_CHARS).collect();
        text.extend(chars.next().map(|_| "..."));
        Self {
            source: place.source.to_string(),
            line: place.number(),
            text,
        }
    }

    fn of(line: &Line) -> Self {
        Self::new(&line.place, line.text)
    }

    /// The block for cluster DNS's own pods has no text.
    fn of_built_in(text: String) -> Self {
        Self {
            source: built_in::NAME.to_owned(),
            line: None,
            text,
        }
    }
}

impl Provenance {
    fn outline_of(&self, block: &Arc<Block>) -> Option<&(Place, Outline)> {
        let position = self.config.blocks.iter().position(|it| it == block)?;
        self.outlines.get(position)
    }

    pub fn cite_block(&self, block: &Arc<Block>) -> Citation {
        match self.outline_of(block) {
            Some((place, _)) => Citation::new(place, &header(block)),
            None => Citation::of_built_in(header(block)),
        }
    }

    /// The block's directive of this name, or the one at `index` among several. Those of its options
    /// that come from elsewhere follow it.
    pub fn cite_directive(&self, block: &Arc<Block>, name: &str, index: usize) -> Vec<Citation> {
        let Some((_, outline)) = self.outline_of(block) else {
            return vec![Citation::of_built_in(name.to_owned())];
        };
        let Some(directive) = outline.find(name, index) else {
            return Vec::new();
        };
        let head = &directive.head;
        let foreign = (directive.options()).filter(|it| it.place.source != head.place.source);
        let lines = [head.clone()].into_iter().chain(foreign).take(MAX_LINES);
        lines.map(|line| Citation::of(&line)).collect()
    }

    /// The hosts lines that list `name`, or else the directive that refuses it.
    pub fn cite_hosts(&self, block: &Arc<Block>, name: &[u8]) -> Vec<Citation> {
        let Some((index, key)) = Listing::locate(&block.hosts, name) else {
            return Vec::new();
        };
        let Some(key) = key else {
            return self.cite_directive(block, "hosts", index);
        };
        let hosts = &block.hosts[index];
        if hosts.table.fragments().is_some() {
            let all = self.hosts_fragments.iter();
            let lines = all.flat_map(|(source, entries)| in_entries(source.clone(), entries, key));
            let mut lines = Vec::from_iter(lines.take(MAX_LINES));
            // Fragments agree on a name's addresses, but only the first gives an address's names.
            if let (HostsKey::Address(_), Some(first)) = (key, lines.first().cloned()) {
                lines.retain(|line| line.source == first.source);
            }
            return lines;
        }
        let directive = (self.outline_of(block)).and_then(|(_, it)| it.find("hosts", index));
        let inline = directive.iter().flat_map(|it| in_directive(it, key));
        let file = self.hosts_files.get(Path::new(&hosts.source)).into_iter();
        let in_file = file.flat_map(|it| in_entries(hosts.source.clone().into(), it, key));
        inline.chain(in_file).take(MAX_LINES).collect()
    }
}

fn in_directive(directive: &Directive, key: HostsKey) -> impl Iterator<Item = Citation> {
    let lines = directive.options();
    let matching = lines.filter(move |line| key.is_on_line(line.words()));
    matching.map(|line| Citation::of(&line))
}

fn in_entries(
    source: Arc<String>,
    entries: &NumberedEntries,
    key: HostsKey,
) -> impl Iterator<Item = Citation> {
    entries.matching(key).map(move |entry| {
        let (source, line) = (source.clone(), entry.line);
        Citation::new(&Place { source, line }, &entry.to_string())
    })
}
