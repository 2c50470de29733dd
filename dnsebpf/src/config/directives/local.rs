//! The small directives that make or arrange answers: `loadbalance`, `dns64`, `nsid` and `chaos`.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::args::{Args, Table, set};
use crate::config::report::Parsed;
use crate::config::source::{self, Source};
use crate::config::values::{self, choice, duration, number, text};
use crate::config::{Block, Zone};
use crate::version::VERSION;

const MAX_TEXT_BYTES: usize = 255;
/// The memory for a line of weights: half of what a name with one address takes.
const WEIGHT_LINE_BYTES: usize = 288;

pub type Weights = BTreeMap<Zone, BTreeMap<IpAddr, u8>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LoadBalance {
    /// For each name, how likely each address is to come first. `None` means `round_robin`.
    pub weights: Option<Weights>,
    /// An address in the earliest of these networks comes first.
    pub prefer: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dns64 {
    pub prefix: Ipv6Net,
    /// Translate even for names that have AAAA records.
    pub translate_all: bool,
    /// Translate for IPv4 clients too.
    pub allow_ipv4: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chaos {
    pub version: String,
    pub authors: Vec<String>,
    pub hostname: String,
}

impl LoadBalance {
    /// Adds a later directive of the same block. Its mode applies, and the networks add up.
    fn append(&mut self, later: Self) {
        self.weights = later.weights;
        self.prefer.extend(later.prefer);
    }
}

impl Dns64 {
    const WELL_KNOWN: Ipv6Net =
        Ipv6Net::new_assert(Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0), 96);

    /// Adds this directive's options to those of the block's earlier ones.
    fn add_to(self, earlier: &mut Option<Self>) {
        let merged = earlier.get_or_insert(self.clone());
        if self.prefix != Self::WELL_KNOWN {
            merged.prefix = self.prefix;
        }
        merged.translate_all |= self.translate_all;
        merged.allow_ipv4 |= self.allow_ipv4;
    }
}

/// `loadbalance [round_robin | weighted FILE]`
pub(super) fn load_balance(block: &mut Block, args: &mut Args) -> Parsed {
    #[derive(Clone)]
    enum Mode {
        RoundRobin,
        Weighted,
    }
    struct Draft {
        balance: LoadBalance,
        follow_file: bool,
    }
    const OPTIONS: Table<Draft> = &[
        ("prefer", |draft, args| {
            draft.balance.prefer.extend(args.rest(values::network));
            Ok(())
        }),
        ("reload", |draft, args| {
            let interval = args.value("a duration", duration)?;
            set(&mut draft.follow_file, !interval.is_zero())
        }),
    ];
    let mut draft = Draft {
        balance: LoadBalance::default(),
        follow_file: true,
    };
    args.options(&mut draft, OPTIONS);
    let Draft {
        mut balance,
        follow_file,
    } = draft;
    let modes = [
        ("round_robin", Mode::RoundRobin),
        ("weighted", Mode::Weighted),
    ];
    if let Some(Mode::Weighted) = args.optional(choice(&modes))? {
        balance.weights = Some(weights(args, follow_file)?);
    }
    block.load_balance.get_or_insert_default().append(balance);
    Ok(())
}

/// Reads the file of weights. It has a name on one line, and then an `ADDRESS WEIGHT` line for each
/// of that name's addresses.
fn weights(args: &mut Args, follow: bool) -> Parsed<Weights> {
    let path = args.path("a file of weights")?;
    let inputs = args.cx.facts.inputs;
    let text = if follow {
        inputs.read(&path)
    } else {
        inputs.read_unwatched(&path)
    };
    let text = match text {
        Ok(text) => text,
        Err(error) => {
            let problem = (args.name).problem(format!("cannot read {}: {error}", path.display()));
            // A file that is followed applies once it is there.
            if !follow || error.kind() != io::ErrorKind::NotFound {
                return Err(problem);
            }
            args.cx.warn(problem);
            return Ok(Weights::new());
        }
    };
    let source = Source::shared(path.display().to_string(), source::normalised(text), "");
    let mut weights = Weights::new();
    let mut current = None;
    for line in source.text.lines() {
        if !args.charge(WEIGHT_LINE_BYTES + line.len()) {
            break;
        }
        if let Err(message) = add_weight_line(line, &mut current, &mut weights) {
            args.cx.error(source.span_of(line).problem(message));
        }
    }
    Ok(weights)
}

/// `current` is the name that address lines belong to.
fn add_weight_line(
    line: &str,
    current: &mut Option<Zone>,
    weights: &mut Weights,
) -> Result<(), String> {
    let words: Vec<&str> = values::without_comment(line).split_whitespace().collect();
    match (words.as_slice(), &*current) {
        ([], _) => {}
        ([name], _) if values::ip(name).is_err() => *current = Some(name.parse()?),
        ([ip, weight], Some(name)) => {
            let addresses = weights.entry(name.clone()).or_default();
            addresses.insert(values::ip(ip)?, number(1..=255)(weight)?);
        }
        _ => return Err("expected a name, or under a name, an address and its weight".into()),
    }
    Ok(())
}

/// `dns64 [PREFIX]`
pub(super) fn dns64(block: &mut Block, args: &mut Args) -> Parsed {
    const OPTIONS: Table<Dns64> = &[
        ("allow_ipv4", |dns64, _| set(&mut dns64.allow_ipv4, true)),
        ("prefix", |dns64, args| {
            set(
                &mut dns64.prefix,
                args.value("a prefix", translation_prefix)?,
            )
        }),
        ("translate_all", |dns64, _| {
            set(&mut dns64.translate_all, true)
        }),
    ];
    let prefix = args
        .optional(translation_prefix)?
        .unwrap_or(Dns64::WELL_KNOWN);
    let mut dns64 = Dns64 {
        prefix,
        translate_all: false,
        allow_ipv4: false,
    };
    args.options(&mut dns64, OPTIONS);
    dns64.add_to(&mut block.dns64);
    Ok(())
}

/// Besides the lengths of RFC 6052, section 2.2, CoreDNS takes 72, 80 and 88.
fn translation_prefix(word: &str) -> Result<Ipv6Net, String> {
    let is_allowed = |length: u8| (32..=96).contains(&length) && length.is_multiple_of(8);
    match values::network(word) {
        Ok(IpNet::V6(prefix)) if is_allowed(prefix.prefix_len()) => Ok(prefix),
        _ => Err(format!(
            "`{word}` is not an IPv6 prefix of length 32 to 96, in steps of 8"
        )),
    }
}

/// `nsid [TEXT...]`
pub(super) fn nsid(block: &mut Block, args: &mut Args) -> Parsed {
    let identifier = if args.words.is_empty() {
        hostname()
    } else {
        args.rest(text).join(" ")
    };
    let identifier = short_text(&identifier).map_err(|message| args.name.problem(message))?;
    set(&mut block.nsid, Some(identifier))
}

/// `chaos [VERSION [AUTHORS...]]`
pub(super) fn chaos(block: &mut Block, args: &mut Args) -> Parsed {
    let version = args
        .optional(short_text)?
        .unwrap_or_else(|| format!("dnsebpf-{VERSION}"));
    let mut authors = args.rest(short_text);
    authors.sort();
    authors.dedup();
    let chaos = Chaos {
        version,
        authors,
        hostname: hostname(),
    };
    args.keep_first(&mut block.chaos, chaos)
}

fn short_text(word: &str) -> Result<String, String> {
    if word.len() > MAX_TEXT_BYTES {
        Err(format!("the text is longer than {MAX_TEXT_BYTES} bytes"))
    } else {
        text(word)
    }
}

pub fn hostname() -> String {
    match nix::unistd::gethostname() {
        Ok(name) => name.to_string_lossy().into(),
        Err(_) => "localhost".into(),
    }
}
