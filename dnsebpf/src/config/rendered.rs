//! Writes the filled-in template to the path in `-conf`, where operators of node-cache expect to
//! find it.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::facts::Facts;
use super::inputs::{Inputs, KnownAddresses, Reach};
use super::{Block, syntax};
use crate::state;

/// The first line of the file that we write. A file without it is the operator's own Corefile,
/// which may be loaded and is never overwritten.
const MARK: &str = "# Written by dnsebpf from its template, for reading. It is not loaded while it starts with this line.\n";

pub(super) fn is_ours(text: &str) -> bool {
    text.starts_with(MARK)
}

pub(super) fn text<'a>(
    template: &str,
    stub_domains: impl Iterator<Item = &'a Block>,
    facts: &Facts,
) -> String {
    let template = syntax::render_variables(template.trim_start_matches('\u{feff}'), facts);
    let mut text = format!("{MARK}{}\n", template.trim_end());
    for block in stub_domains {
        let keys = block.keys.iter();
        text.extend(keys.map(|key| format!("{}:{} ", key.zone, key.port)));
        text += "{\n    errors\n    cache 30\n";
        text.extend(block.bind.iter().map(|ip| format!("    bind {ip}\n")));
        text += "    forward .";
        let upstreams = block.forward.iter().flat_map(|forward| &forward.to);
        text.extend(upstreams.map(|upstream| format!(" {}", upstream.address)));
        text += "\n}\n";
    }
    text
}

pub(super) fn write(path: &Path, text: &str) -> io::Result<()> {
    match Inputs::new(Reach::Files, KnownAddresses::new()).read_unwatched(path) {
        Ok(old) if old == text => Ok(()),
        Ok(old) if !is_ours(&old) => Err(io::Error::other("it holds another Corefile")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => state::write(path, text.as_bytes(), 0o644),
    }
}
