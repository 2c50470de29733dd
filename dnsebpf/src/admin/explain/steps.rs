//! Puts a trace into words, with the lines of configuration behind each step.

use std::net::SocketAddr;
use std::time::Duration;

use crate::admin::protocol::explain::{CacheState, Step, UpstreamExchange};
use crate::compare::Summary;
use crate::config::Provenance;
use crate::resolve::{self, Action, Cached, Response};
use crate::wire::{Query, rcode_name, type_name};

/// This can read through large hosts files.
pub fn describe(trace: Vec<resolve::Step>, provenance: &Provenance) -> Vec<Step> {
    let steps = trace.iter().filter_map(|it| describe_one(it, provenance));
    steps.collect()
}

fn describe_one(traced: &resolve::Step, provenance: &Provenance) -> Option<Step> {
    let (name, qtype) = (&traced.name, type_name(traced.qtype));
    let step = |directive: &str, effect: String, lines| Step {
        directive: directive.to_owned(),
        depth: traced.depth,
        effect,
        lines,
        cache: None,
        upstream: None,
    };
    let Some(block) = &traced.block else {
        return Some(step("block", format!("none takes {name}"), Vec::new()));
    };
    let of_directive = |directive: &str, index: usize, effect: String| {
        let lines = provenance.cite_directive(block, directive, index);
        step(directive, effect, lines)
    };
    Some(match &traced.action {
        Action::Routed => {
            let effect = match traced.depth {
                0 => "takes the query".to_owned(),
                _ => format!("looks up {name} {qtype}"),
            };
            step("block", effect, vec![provenance.cite_block(block)])
        }
        Action::Cache(cached) => Step {
            cache: Some(cached.as_ref().map(cache_state).unwrap_or_default()),
            ..of_directive("cache", 0, cache_effect(cached.as_ref()))
        },
        Action::Overruled {
            cached,
            uncached,
            is_stale,
        } => {
            let query = Query::new(name.clone(), traced.qtype);
            let [cached, uncached] = [cached, uncached].map(|it| Summary::of(&query, &it.answer));
            let effect = match is_stale {
                true => "gives the expired answer".to_owned(),
                false if cached == uncached => return None,
                false => format!("gives the cached answer; a miss would get {uncached}"),
            };
            of_directive("cache", 0, effect)
        }
        Action::Hosts { is_listed } => {
            let effect = match is_listed {
                true => "lists the name",
                false => "does not list the name, and has no fallthrough",
            };
            let lines = provenance.cite_hosts(block, name.as_wire());
            step("hosts", effect.to_owned(), lines)
        }
        &Action::Forward {
            index,
            upstream,
            is_stand_in,
            latency,
            ref response,
        } => {
            let mut effect = forward_effect(upstream, latency, response);
            if is_stand_in {
                effect += ", in place of an upstream that is down";
            }
            Step {
                upstream: Some(UpstreamExchange {
                    address: upstream,
                    latency_us: latency.as_micros() as u64,
                }),
                ..of_directive("forward", index, effect)
            }
        }
        Action::Directive {
            name,
            index,
            effect,
        } => of_directive(name, *index, effect.clone()),
    })
}

fn cache_state(cached: &Cached) -> CacheState {
    CacheState {
        in_daemon: true,
        in_kernel: cached.in_kernel,
        stale: cached.expired_for.is_some(),
        ttl: cached.ttl,
    }
}

fn cache_effect(cached: Option<&Cached>) -> String {
    let Some(cached) = cached else {
        return "miss".to_owned();
    };
    match (cached.expired_for, cached.in_kernel) {
        (Some(age), _) => format!("stale: it expired {} s ago", age.as_secs()),
        (None, true) => format!("hit in the kernel, {} s left", cached.ttl),
        (None, false) => format!("hit in the daemon, {} s left", cached.ttl),
    }
}

fn forward_effect(upstream: Option<SocketAddr>, latency: Duration, response: &Response) -> String {
    let milliseconds = latency.as_secs_f64() * 1000.0;
    let rcode = rcode_name(response.answer.rcode);
    match (&response.error, upstream) {
        (Some(error), _) => format!("fails after {milliseconds:.1} ms: {error}"),
        (None, Some(upstream)) => format!("{upstream} says {rcode} in {milliseconds:.1} ms"),
        (None, None) => format!("gets {rcode} in {milliseconds:.1} ms"),
    }
}
