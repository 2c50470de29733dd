//! The rows that ask for names that nobody has asked for before.

use anyhow::Result;
use dnsebpf_tests::UPSTREAM;

use crate::bench::batch::CAPACITY;
use crate::bench::contenders::Contender::{Dnsmasq, Reference};
use crate::bench::contenders::Contenders;
use crate::bench::generator::{Generator, Names};
use crate::bench::names::TCP_ZONE;
use crate::bench::peers::address;
use crate::bench::report::Figure;
use crate::bench::rounds::{Plan, per_server};
use crate::bench::testbed::Testbed;

pub fn forwarded(
    plan: Plan,
    contenders: &Contenders,
    zone: &str,
    transport: &str,
) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let mut loads = per_server(contenders, |server| {
        Generator::new(&[testbed.pod(server)], address(server), zone, Names::New)
    })?;
    if zone == TCP_ZONE {
        // dnsmasq cannot forward a UDP query over TCP.
        loads.retain(|(server, _)| *server != Dnsmasq);
    }
    if contenders.with_others {
        loads.push((
            Reference,
            Generator::new(&[&testbed.node], UPSTREAM, zone, Names::New)?,
        ));
    }
    let [rate, p99] = plan.interleave(&mut loads, |contender, load| {
        let outcome = match contender {
            Reference if zone == TCP_ZONE => load.over_tcp(&testbed.node, plan.duration() / 4),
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
        figure("throughput", "queries/s", rate).charted(),
        figure("p99", "µs", p99),
    ])
}
