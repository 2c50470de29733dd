//! `forward FROM TO...`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::args::{Args, Table, set};
use super::upstreams::Targets;
use crate::config::inputs::Reach;
use crate::config::report::Parsed;
use crate::config::syntax::{UPSTREAM_SERVERS, Word};
use crate::config::values::{self, choice, duration, limit, number};
use crate::config::{Block, Zone, Zones};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forward {
    /// More than one zone only where a CIDR expands.
    pub from: Zones,
    pub except: Zones,
    /// The loader reads and follows resolv.conf files and cluster DNS's endpoints, so this may be
    /// empty for a while.
    pub to: Vec<Upstream>,
    /// Asked only when `to` fails or is slow.
    pub fallback: Vec<Upstream>,
    pub force_tcp: bool,
    pub prefer_udp: bool,
    pub policy: Policy,
    /// Zero turns health checks off.
    pub max_fails: u32,
    pub health_check: HealthCheck,
    /// The idle life of a pooled connection.
    pub expire: Duration,
    /// The whole life of a pooled connection, where the Corefile sets one.
    pub max_age: Option<Duration>,
    pub max_idle_conns: Option<usize>,
    pub max_concurrent: Option<usize>,
    pub max_connect_attempts: Option<u32>,
    /// The most packets a second that go to each upstream.
    pub packet_budget: Option<u32>,
    pub tls: Tls,
    /// Rcodes that pass the query to a following `forward`.
    pub next: Vec<u16>,
    pub next_on_nodata: bool,
    /// Rcodes that pass the query to another upstream. Empty where the Corefile names none.
    pub failover: Vec<u16>,
    pub failfast_all_unhealthy_upstreams: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upstream {
    pub address: SocketAddr,
    pub transport: Transport,
    pub origin: UpstreamOrigin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Dns,
    /// The name is the target's `%servername`, or else the `tls_servername` option.
    Tls {
        server_name: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UpstreamOrigin {
    Written,
    ResolvConf,
    /// `__PILLAR__CLUSTER__DNS__`
    ClusterDns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    Random,
    RoundRobin,
    Sequential,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HealthCheck {
    pub interval: Duration,
    pub recursion_desired: bool,
    pub domain: Zone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// None trusts the system's roots.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Default for Forward {
    fn default() -> Self {
        Self {
            from: Zones::all(),
            except: Zones::default(),
            to: Vec::new(),
            fallback: Vec::new(),
            force_tcp: false,
            prefer_udp: false,
            policy: Policy::Random,
            max_fails: 2,
            health_check: HealthCheck {
                interval: Duration::from_millis(500),
                recursion_desired: true,
                domain: Zone::root(),
            },
            expire: Duration::from_secs(10),
            max_age: None,
            max_idle_conns: None,
            max_concurrent: None,
            max_connect_attempts: None,
            packet_budget: None,
            tls: Tls::default(),
            next: Vec::new(),
            next_on_nodata: false,
            failover: Vec::new(),
            failfast_all_unhealthy_upstreams: false,
        }
    }
}

/// Targets are read last, since options decide what they mean.
#[derive(Default)]
struct Draft {
    forward: Forward,
    fallback: Vec<Word>,
    targets: Targets,
}

const POLICIES: &[(&str, Policy)] = &[
    ("random", Policy::Random),
    ("round_robin", Policy::RoundRobin),
    ("sequential", Policy::Sequential),
];

const OPTIONS: Table<Draft> = &[
    ("except", |draft, args| {
        draft
            .forward
            .except
            .0
            .extend(args.at_least_one("a name", values::zones)?.concat());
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
        draft.fallback.push(args.word("an upstream")?.clone());
        draft
            .fallback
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
    ("resolver", |draft, args| {
        let resolvers = args.at_least_one("an address", |word| values::socket_address(word, 53))?;
        set(&mut draft.targets.resolvers, resolvers)
    }),
    ("tls", |draft, args| set(&mut draft.forward.tls, tls(args)?)),
    ("tls_servername", |draft, args| {
        set(
            &mut draft.targets.server_name,
            Some(args.value("a name", values::text)?),
        )
    }),
];

pub(super) fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let words = std::mem::take(&mut args.words);
    let mut draft = Draft::default();
    args.options(&mut draft, OPTIONS);
    let Draft {
        mut forward,
        fallback,
        targets,
    } = draft;
    let Some((from, to)) = words.split_first().filter(|(_, to)| !to.is_empty()) else {
        return Err(args.missing("a zone and at least one upstream, as in `forward . 10.0.0.1`"));
    };
    if values::socket_address(&from.text, 53).is_ok() {
        return Err(from.problem(
            "`forward` takes a zone before its upstreams: write `forward .` for every name",
        ));
    }
    forward.from = Zones(
        args.cx
            .attempt(from.parse(values::zones))
            .unwrap_or_default(),
    );
    forward.to = targets.read(to, args.cx);
    forward.fallback = targets.read(&fallback, args.cx);

    // As in node-cache: servers named in the kube-dns ConfigMap may not speak TCP.
    if to.iter().any(|word| word.text == UPSTREAM_SERVERS)
        && !args.cx.facts.custom_upstreams.is_empty()
    {
        forward.force_tcp = false;
    }
    let has_tls_options = targets.server_name.is_some() || forward.tls != Tls::default();
    if has_tls_options
        && !to
            .iter()
            .chain(&fallback)
            .any(|word| word.text.to_lowercase().starts_with("tls://"))
    {
        args.cx.warn(
            args.name
                .problem("the TLS options have no effect: no upstream starts with tls://"),
        );
    }
    block.forward.push(forward);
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

/// `tls [CA]` or `tls CERT KEY [CA]`
pub(super) fn tls(args: &mut Args) -> Parsed<Tls> {
    let mut tls = Tls::default();
    if args.words.len() >= 2 {
        tls.identity = Some((pem_file(args)?, pem_file(args)?));
    }
    if !args.words.is_empty() {
        tls.ca = Some(pem_file(args)?);
    }
    Ok(tls)
}

fn pem_file(args: &mut Args) -> Parsed<PathBuf> {
    let path = args.path("a PEM file")?;
    let inputs = args.cx.facts.inputs;
    if let Err(error) = inputs.read(&path) {
        let problem = args
            .name
            .problem(format!("cannot read {}: {error}", path.display()));
        // A workstation is not expected to have the node's keys.
        if inputs.reach == Reach::Node {
            args.cx.error(problem)
        } else {
            args.cx.warn(problem)
        }
    }
    Ok(path)
}
