//! What a server takes of memory and CPU when it has no query to answer.

use std::thread;

use anyhow::Result;

use crate::bench::contenders::Contenders;
use crate::bench::cpu::process_time;
use crate::bench::memory::mebibytes;
use crate::bench::report::Figure;
use crate::bench::rounds::Plan;
use crate::bench::testbed::Testbed;

pub fn at_rest(plan: Plan, contenders: &Contenders) -> Result<Vec<Figure>> {
    let testbed = Testbed::new(contenders)?;
    let servers = contenders.servers();
    for &server in &servers {
        testbed.hits(server, 10_000)?;
    }
    let times = || {
        servers
            .iter()
            .map(|&server| process_time(testbed.process(server).pid()))
            .collect::<Result<Vec<_>>>()
    };
    thread::sleep(plan.duration() * 2);
    let (before, idle) = (times()?, plan.duration() * 10);
    thread::sleep(idle);
    let spent = times()?
        .into_iter()
        .zip(before)
        .map(|(after, before)| 100.0 * (after - before).div_duration_f64(idle));
    let memory = servers
        .iter()
        .map(|&server| (server, mebibytes(testbed.process(server).memory().total())));
    let peak = |&server| {
        let bytes = testbed.process(server).status_bytes("VmHWM:");
        (server, mebibytes(bytes))
    };
    Ok(vec![
        Figure::new(
            "Memory with 10,000 entries, resident plus maps",
            "MiB",
            memory.collect(),
        ),
        Figure::new(
            "Memory with 10,000 entries, peak resident since the start",
            "MiB",
            servers.iter().map(peak).collect(),
        ),
        Figure::new(
            "Idle CPU",
            "% of a core",
            servers.iter().copied().zip(spent).collect(),
        ),
    ])
}
