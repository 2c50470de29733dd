//! Reads a `forward` line and its options.

use std::net::IpAddr;
use std::time::Duration;

use super::targets::{Targets, is_empty_file};
use super::{AddedOptions, DohMethod, Forward, Policy, Tls, Transport};
use crate::config::Block;
use crate::config::directives::args::{Args, Table, set};
use crate::config::report::Parsed;
use crate::config::syntax::{UPSTREAM_SERVERS, Word};
use crate::config::values::{self, choice, duration, limit, number};

/// A `forward` whose options are being read. Its upstreams are parsed afterwards, because options
/// such as `tls_servername` change what they mean.
#[derive(Default)]
struct Draft {
    forward: Forward,
    /// The arguments of the `fallback` option.
    backups: Vec<Word>,
    targets: Targets,
    read_timeout: Option<Duration>,
    source_address: Option<IpAddr>,
}

/// No client waits longer, and with more, one pod could use up an upstream's sockets.
const MAX_READ_TIMEOUT: Duration = Duration::from_secs(30);

const POLICIES: &[(&str, Policy)] = &[
    ("random", Policy::Random),
    ("round_robin", Policy::RoundRobin),
    ("sequential", Policy::Sequential),
];

const DOH_METHODS: &[(&str, DohMethod)] = &[("GET", DohMethod::Get), ("POST", DohMethod::Post)];

const OPTIONS: Table<Draft> = &[
    ("doh_method", |draft, args| {
        let method = args.value("GET or POST", choice(DOH_METHODS))?;
        set(&mut draft.targets.doh_method, Some(method))
    }),
    ("except", |draft, args| {
        if args.words.is_empty() {
            return Err(args.missing("a name"));
        }
        draft.forward.except.0.extend(args.zones().0);
        Ok(())
    }),
    ("expire", |draft, args| {
        set(
            &mut draft.forward.expire,
            args.value("a duration", duration)?,
        )
    }),
    ("failfast_all_unhealthy_upstreams", |draft, _| {
        set(&mut draft.forward.failfast_all_unhealthy_upstreams, true)
    }),
    ("failover", failover),
    ("fallback", |draft, args| {
        draft.backups.push(args.word("an upstream")?.clone());
        draft
            .backups
            .extend_from_slice(std::mem::take(&mut args.words));
        Ok(())
    }),
    ("force_tcp", |draft, _| {
        set(&mut draft.forward.force_tcp, true)
    }),
    ("health_check", health_check),
    ("max_age", |draft, args| {
        let age = args.value("a duration", duration)?;
        set(
            &mut draft.forward.max_age,
            Some(age).filter(|age| !age.is_zero()),
        )
    }),
    ("max_concurrent", |draft, args| {
        set(
            &mut draft.forward.max_concurrent,
            args.value("a number", limit)?,
        )
    }),
    ("max_connect_attempts", |draft, args| {
        set(
            &mut draft.forward.max_connect_attempts,
            args.value("a number", limit)?,
        )
    }),
    ("max_fails", |draft, args| {
        set(
            &mut draft.forward.max_fails,
            args.value("a number", number(0..=u32::MAX))?,
        )
    }),
    ("max_idle_conns", |draft, args| {
        set(
            &mut draft.forward.max_idle_conns,
            args.value("a number", limit)?,
        )
    }),
    ("next", |draft, args| {
        draft
            .forward
            .next
            .extend(args.at_least_one("an rcode", values::rcode)?);
        Ok(())
    }),
    ("next_on_nodata", |draft, _| {
        set(&mut draft.forward.next_on_nodata, true)
    }),
    ("packet_budget", |draft, args| {
        let budget = args.value("a number of packets a second", number(10..=u32::MAX))?;
        set(&mut draft.forward.packet_budget, Some(budget))
    }),
    ("policy", |draft, args| {
        set(
            &mut draft.forward.policy,
            args.value("a policy", choice(POLICIES))?,
        )
    }),
    ("prefer_udp", |draft, _| {
        set(&mut draft.forward.prefer_udp, true)
    }),
    ("read_timeout", read_timeout),
    ("resolver", |draft, args| {
        let resolvers = args.at_least_one("an address", |word| values::socket_address(word, 53))?;
        set(&mut draft.targets.resolvers, resolvers)
    }),
    ("source_address", source_address),
    ("tls", |draft, args| {
        set(&mut draft.forward.tls, Tls::parse(args)?)
    }),
    ("tls_servername", |draft, args| {
        set(
            &mut draft.targets.server_name,
            Some(args.value("a name", values::text)?),
        )
    }),
];

pub fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let words = std::mem::take(&mut args.words);
    let mut draft = Draft::default();
    args.options(&mut draft, OPTIONS);
    let Draft {
        mut forward,
        backups,
        targets,
        read_timeout,
        source_address,
    } = draft;
    let added = AddedOptions::new(read_timeout, source_address);
    if words.len() < 2 {
        return Err(args.missing("a zone and at least one upstream, as in `forward . 10.0.0.1`"));
    }
    let (from, to) = (&words[0], &words[1..]);
    check_zone(from, args)?;
    forward.from = args.zones_in(&words[..1]);
    forward.to = targets.read(to, args.cx);
    forward.fallback = targets.read(&backups, args.cx);
    if to.iter().all(|word| is_empty_file(word, args.cx)) {
        return Err(to[0].problem(format!(
            "cannot take upstreams from {}: it lists no nameserver",
            to[0].text()
        )));
    }

    // Servers named in the kube-dns ConfigMap may not support TCP, so node-cache drops `force_tcp`
    // for them. We do the same.
    if to.iter().any(|word| word.text() == UPSTREAM_SERVERS)
        && !args.cx.facts.custom_upstreams.is_empty()
    {
        forward.force_tcp = false;
    }
    let has_tls_options = targets.server_name.is_some() || forward.tls != Tls::default();
    let has_scheme = |scheme| {
        let mut words = to.iter().chain(&backups);
        words.any(|word| word.text().to_lowercase().starts_with(scheme))
    };
    if has_tls_options && !has_scheme("tls://") && !has_scheme("https://") {
        let note = "the TLS options have no effect: no upstream starts with tls:// or https://";
        args.cx.warn(args.name.problem(note));
    }
    if targets.doh_method.is_some() && !has_scheme("https://") {
        let note = "`doh_method` has no effect: no upstream starts with https://";
        args.cx.warn(args.name.problem(note));
    }
    let uses_tls = forward
        .to
        .iter()
        .chain(&forward.fallback)
        .any(|upstream| upstream.transport != Transport::Dns);
    if uses_tls {
        forward.tls.check(args);
    }
    warn_of_other_family(&forward, source_address, args);
    forward.charge(&added, &args.name.span, args.cx);
    args.cx.forward_options.set(added);
    block.forward.push(forward);
    Ok(())
}

/// Catches an upstream in the place of the zone.
fn check_zone(from: &Word, args: &Args) -> Parsed {
    let problem = || {
        from.problem(
            "`forward` takes a zone before its upstreams: write `forward .` for every name",
        )
    };
    let (scheme, rest) = from
        .text()
        .split_once("://")
        .unwrap_or(("dns", from.text()));
    if values::socket_address(rest, 53).is_ok() {
        return Err(problem());
    }
    if !scheme.eq_ignore_ascii_case("dns") {
        args.cx.slip(problem());
    }
    Ok(())
}

fn failover(draft: &mut Draft, args: &mut Args) -> Parsed {
    let failure = |word: &str| match values::rcode(word)? {
        0 => Err("NOERROR is not a failure".to_string()),
        rcode => Ok(rcode),
    };
    draft
        .forward
        .failover
        .extend(args.at_least_one("an rcode", failure)?);
    Ok(())
}

fn read_timeout(draft: &mut Draft, args: &mut Args) -> Parsed {
    let positive = |word: &str| match duration(word)? {
        Duration::ZERO => Err("it must be above 0".to_string()),
        timeout => Ok(timeout),
    };
    let timeout = args.value("a duration", positive)?;
    if timeout > MAX_READ_TIMEOUT {
        let message = format!("a reply is waited for {MAX_READ_TIMEOUT:?} at most");
        args.cx.warn(args.name.problem(message));
    }
    set(&mut draft.read_timeout, Some(timeout.min(MAX_READ_TIMEOUT)))
}

fn source_address(draft: &mut Draft, args: &mut Args) -> Parsed {
    args.require_trust("choose among the node's addresses")?;
    let ip = args.value("an IP address", values::ip)?;
    let facts = args.cx.facts;
    let is_steered = facts.settings.local_ips.contains(&ip) || facts.cluster_ips().contains(&ip);
    if facts.settings.dataplane && is_steered {
        return args.no_effect(&format!(
            "{ip} is steered, and is not an address that the host can send from"
        ));
    }
    let source = Some(ip).filter(|ip| !ip.is_unspecified());
    set(&mut draft.source_address, source)
}

fn warn_of_other_family(forward: &Forward, source: Option<IpAddr>, args: &Args) {
    let mut all = forward.to.iter().chain(&forward.fallback);
    if let Some(source) = source
        && let Some(other) = all.find(|to| to.address.is_ipv4() != source.is_ipv4())
    {
        args.cx.warn(args.name.problem(format!(
            "`source_address` has no effect on {}, which is of the other address family",
            other.address
        )));
    }
}

fn health_check(draft: &mut Draft, args: &mut Args) -> Parsed {
    let check = &mut draft.forward.health_check;
    check.interval = args
        .value("a duration", duration)?
        .max(Duration::from_millis(1));
    loop {
        if args.keyword("no_rec") {
            check.recursion_desired = false;
        } else if args.keyword("domain") {
            check.domain = args.value("a name after `domain`", str::parse)?;
        } else {
            return Ok(());
        }
    }
}
