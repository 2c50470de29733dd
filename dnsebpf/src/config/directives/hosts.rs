//! `hosts [FILE [ZONES...]]`

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use super::args::{Args, Table, set};
use crate::config::inputs::Reach;
use crate::config::report::{Parsed, Source, suggestion};
use crate::config::syntax::Word;
use crate::config::values::{duration, seconds};
use crate::config::zone::{IPV4_REVERSE_ZONE, IPV6_REVERSE_ZONE};
use crate::config::{Block, HostTable, Zone, Zones};

const SYSTEM_FILE: &str = "/etc/hosts";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hosts {
    /// The file or Kubernetes object that the entries came from.
    pub source: String,
    pub table: Arc<HostTable>,
    pub(in crate::config) zones: Zones,
    pub(in crate::config) ttl: u32,
    pub(in crate::config) reverse: bool,
    pub(in crate::config) fallthrough: Zones,
}

/// What a block's `hosts` directives, taken together, say about a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostsAnswer<'a> {
    Addresses {
        addresses: &'a [IpAddr],
        ttl: u32,
    },
    Names {
        names: &'a [Zone],
        ttl: u32,
    },
    /// The name is not listed, and no `fallthrough` covers it.
    Unknown,
    /// The name is passed on to the next directive.
    Fallthrough,
}

impl<'a> HostsAnswer<'a> {
    /// Looks up a name in lower-case wire form. An exact entry beats any wildcard, and a longer
    /// wildcard beats a shorter one. Among equal matches, the first directive wins.
    pub fn find(all: &'a [Hosts], name: &[u8]) -> Self {
        if let Some(ip) = reversed_address(name) {
            return Self::find_names(all, ip);
        }
        let in_zone = || all.iter().filter(|hosts| hosts.zones.contains(name));
        for hosts in in_zone() {
            if let Some(addresses) = hosts.table.exact(name) {
                return Self::Addresses {
                    addresses,
                    ttl: hosts.ttl,
                };
            }
        }
        for ancestor in std::iter::successors(parent(name), |name| parent(name)) {
            for hosts in in_zone() {
                if let Some(addresses) = hosts.table.wildcard(ancestor) {
                    return Self::Addresses {
                        addresses,
                        ttl: hosts.ttl,
                    };
                }
            }
        }
        if in_zone().all(|hosts| hosts.fallthrough.contains(name)) {
            Self::Fallthrough
        } else {
            Self::Unknown
        }
    }

    fn find_names(all: &'a [Hosts], ip: IpAddr) -> Self {
        for hosts in all.iter().filter(|hosts| hosts.reverse) {
            if let Some(names) = hosts.table.names_of(ip) {
                return Self::Names {
                    names,
                    ttl: hosts.ttl,
                };
            }
        }
        Self::Fallthrough
    }
}

fn parent(name: &[u8]) -> Option<&[u8]> {
    let length = name.first().filter(|&&length| length > 0)?;
    name.get(usize::from(*length) + 1..)
}

/// The address that a whole `in-addr.arpa` or `ip6.arpa` name stands for.
fn reversed_address(name: &[u8]) -> Option<IpAddr> {
    if let Some(labels) = name.strip_suffix(IPV4_REVERSE_ZONE) {
        let bits = reversed_number(labels, 10, 8, 4)?;
        return Some(Ipv4Addr::from_bits(bits as u32).into());
    }
    let labels = name.strip_suffix(IPV6_REVERSE_ZONE)?;
    Some(Ipv6Addr::from_bits(reversed_number(labels, 16, 4, 32)?).into())
}

/// Reads exactly `count` labels, each a number of `bits` bits. The first is the least significant.
fn reversed_number(mut labels: &[u8], radix: u32, bits: u32, count: u32) -> Option<u128> {
    let mut number = 0;
    for position in 0..count {
        let (length, rest) = labels.split_first()?;
        let (label, rest) = rest.split_at_checked(usize::from(*length))?;
        let value = u128::from(u8::from_str_radix(str::from_utf8(label).ok()?, radix).ok()?);
        if value >> bits != 0 {
            return None;
        }
        number |= value << (position * bits);
        labels = rest;
    }
    if labels.is_empty() {
        Some(number)
    } else {
        None
    }
}

struct Options {
    ttl: u32,
    reverse: bool,
    follow_file: bool,
    fallthrough: Zones,
}

const OPTIONS: Table<Options> = &[
    ("fallthrough", |options, args| {
        set(&mut options.fallthrough, args.zones_or(Zones::all()))
    }),
    ("no_reverse", |options, _| set(&mut options.reverse, false)),
    ("reload", |options, args| {
        set(
            &mut options.follow_file,
            !args.value("a duration", duration)?.is_zero(),
        )
    }),
    ("ttl", |options, args| {
        set(&mut options.ttl, args.value("a TTL", seconds(1..=65_535))?)
    }),
];

pub(super) fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let file = args.words.split_off_first();
    let zones = args.zones();
    let mut options = Options {
        ttl: 3600,
        reverse: true,
        follow_file: true,
        fallthrough: Zones::default(),
    };
    let mut table = HostTable::default();
    for line in args.take_body() {
        if args.option(line, &mut options, OPTIONS) {
            continue;
        }
        let hint = suggestion(&line.name.text, OPTIONS.iter().map(|(name, _)| *name));
        args.cx.attempt(match hint {
            Some(hint) => Err(line
                .name
                .problem(format!("`hosts` has no option `{}`{hint}", line.name.text))),
            None if line.body.is_some() => Err(line.name.problem("a hosts entry takes no block")),
            None => table.add_line(&line.name, &line.arguments),
        });
    }
    let source = if args.cx.restricted {
        // AKS tells users to write a made-up file name in order to reach the ZONES argument. So a
        // bare name beside inline entries is ignored, and anything else is an attempt to read a file.
        if let Some(file) = file
            && (file.text.contains('/') || table.entry_count() == 0)
        {
            args.cx
                .require_trust(&file.span, "read the node's files: list the entries inline")?;
        }
        args.name.span.source.name.clone()
    } else {
        let path = file.map_or(SYSTEM_FILE, |file| &file.text);
        read_file(
            &mut table,
            Path::new(path),
            file.unwrap_or(args.name),
            options.follow_file,
            args,
        )?;
        path.into()
    };
    let Options {
        ttl,
        reverse,
        fallthrough,
        ..
    } = options;
    block.hosts.push(Hosts {
        source,
        table: table.into(),
        zones,
        ttl,
        reverse,
        fallthrough,
    });
    Ok(())
}

/// Other programs write hosts files, so a bad line or a file that does not exist yet is only a
/// warning.
fn read_file(table: &mut HostTable, path: &Path, word: &Word, follow: bool, args: &Args) -> Parsed {
    let inputs = args.cx.facts.inputs;
    if inputs.reach < Reach::Node && path == SYSTEM_FILE {
        return Ok(());
    }
    let name = path.display().to_string();
    let text = if follow {
        inputs.read(path)
    } else {
        inputs.read_unwatched(path)
    };
    match text {
        Ok(text) => table.add_text(&Source::new(name, &text, ""), |problem| {
            args.cx.warn(problem)
        }),
        Err(error) if error.kind() == ErrorKind::NotFound => args
            .cx
            .warn(word.problem(format!("the hosts file {name} does not exist yet"))),
        Err(error) => {
            return Err(word.problem(format!("cannot read the hosts file {name}: {error}")));
        }
    }
    Ok(())
}
