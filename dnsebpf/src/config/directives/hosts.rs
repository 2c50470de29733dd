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
    /// It is not listed, and no `fallthrough` covers it.
    Unknown,
    Fallthrough,
}

impl<'a> HostsAnswer<'a> {
    /// An exact name beats any wildcard, and a longer wildcard a shorter; then the first source wins.
    pub fn find(all: &'a [Hosts], name: &[u8]) -> Self {
        let in_zone = || all.iter().filter(|hosts| hosts.zones.contains(name));
        let addresses = |look_up: &dyn Fn(&'a HostTable) -> Option<&'a [IpAddr]>| {
            in_zone().find_map(|hosts| {
                Some(Self::Addresses {
                    addresses: look_up(&hosts.table)?,
                    ttl: hosts.ttl,
                })
            })
        };
        if let Some(ip) = reversed_address(name) {
            let names = |hosts: &'a Hosts| {
                let names = hosts.table.names_of(ip).filter(|_| hosts.reverse)?;
                Some(Self::Names {
                    names,
                    ttl: hosts.ttl,
                })
            };
            return all.iter().find_map(names).unwrap_or(Self::Fallthrough);
        }
        let mut parents = std::iter::successors(Some(name), |name| parent(name)).skip(1);
        let found = addresses(&|table| table.exact(name))
            .or_else(|| parents.find_map(|parent| addresses(&|table| table.wildcard(parent))));
        found.unwrap_or_else(
            || match in_zone().all(|hosts| hosts.fallthrough.contains(name)) {
                true => Self::Fallthrough,
                false => Self::Unknown,
            },
        )
    }
}

fn parent(name: &[u8]) -> Option<&[u8]> {
    let length = name.first().filter(|&&length| length > 0)?;
    name.get(usize::from(*length) + 1..)
}

/// The address that a whole `in-addr.arpa` or `ip6.arpa` name stands for.
fn reversed_address(name: &[u8]) -> Option<IpAddr> {
    let number = |mut labels: &[u8], radix: u32, bits: u32, count: u32| {
        let mut sum = 0;
        for position in 0..count {
            let (length, rest) = labels.split_first()?;
            let (label, rest) = rest.split_at_checked(usize::from(*length))?;
            let value = u8::from_str_radix(str::from_utf8(label).ok()?, radix).ok()?;
            sum |= Some(u128::from(value)).filter(|value| value >> bits == 0)? << (position * bits);
            labels = rest;
        }
        labels.is_empty().then_some(sum)
    };
    match name.strip_suffix(b"\x07in-addr\x04arpa\0") {
        Some(labels) => Some(Ipv4Addr::from_bits(number(labels, 10, 8, 4)? as u32).into()),
        None => Some(
            Ipv6Addr::from_bits(number(name.strip_suffix(b"\x03ip6\x04arpa\0")?, 16, 4, 32)?)
                .into(),
        ),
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
        // AKS documents a made-up file name as the way to reach the ZONES argument.
        if let Some(file) = file.filter(|file| file.text.contains('/') || table.entry_count() == 0)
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

/// Other programs write these files, so a bad line is only a warning, as is a file not yet there.
fn read_file(table: &mut HostTable, path: &Path, word: &Word, follow: bool, args: &Args) -> Parsed {
    let inputs = args.cx.facts.inputs;
    if inputs.reach < Reach::Node && path == SYSTEM_FILE {
        return Ok(());
    }
    let name = path.display().to_string();
    match if follow {
        inputs.read(path)
    } else {
        inputs.read_unwatched(path)
    } {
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
