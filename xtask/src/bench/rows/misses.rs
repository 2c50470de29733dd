//! Names that no one has asked for before.

use anyhow::Result;
use dnsebpf_tests::UPSTREAM;

use crate::bench::batch::CAPACITY;
use crate::bench::generator::{Generator, Names};
use crate::bench::names::TCP_ZONE;
use crate::bench::report::Base::Of;
use crate::bench::report::Contender::{CoreDns, Dnsmasq, Reference, Unbound};
use crate::bench::report::Figure;
use crate::bench::rounds::{Plan, entrants};
use crate::bench::stage::{Stage, address};

pub fn forwarded(plan: Plan, zone: &str, transport: &str) -> Result<Vec<Figure>> {
    let stage = Stage::new()?;
    let mut loads =
        entrants(|server| Generator::new(&[stage.pod(server)], address(server), zone, Names::New))?;
    if zone == TCP_ZONE {
        // dnsmasq cannot forward a UDP query over TCP.
        loads.retain(|(server, _)| *server != Dnsmasq);
    }
    loads.push((
        Reference,
        Generator::new(&[&stage.node], UPSTREAM, zone, Names::New)?,
    ));
    let [rate, p99] = plan.interleave(&mut loads, |contender, load| {
        let outcome = match contender {
            Reference if zone == TCP_ZONE => load.over_tcp(&stage.node, plan.duration() / 4),
            Reference => load.closed_loop(CAPACITY, plan.duration() / 4),
            _ => load.closed_loop(CAPACITY, plan.duration()),
        }?;
        Ok([outcome.per_second(), outcome.latency(0.99)])
    })?;
    let figure = |quantity, unit, values| {
        Figure::new(
            format!("Miss forwarded over {transport}, {quantity}"),
            unit,
            values,
        )
        .reference("the upstream alone")
    };
    Ok(vec![
        figure("throughput", "queries/s", rate)
            .at_least(2.0, Of(CoreDns))
            .at_least(1.0, Of(Unbound)),
        figure("p99", "µs", p99)
            .at_most(1.0, Of(CoreDns))
            .at_most(1.0, Of(Unbound)),
    ])
}
