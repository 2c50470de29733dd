//! What the hooks cost traffic that is not DNS.

use std::io::{self, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::programs::SchedClassifier;
use aya::programs::TcAttachType::{Egress, Ingress};
use aya::{TestRun, TestRunOptions};
use dnsebpf_tests::{GATEWAY, Pod};

use crate::bench::contenders::Contender::{Dnsebpf, Reference};
use crate::bench::report::Figure;
use crate::bench::rounds::{Plan, only_ours};
use crate::bench::testbed::Testbed;

const SINK_PORT: u16 = 5001;

pub fn other_traffic(plan: Plan) -> Result<Vec<Figure>> {
    let testbed = Testbed::without_peers(1000, &[])?;
    testbed.node.attach_reflector(&testbed.reflected_pod.veth);
    let attached = |interface: &str, direction| {
        let (_, mut found) = testbed
            .node
            .run(|| SchedClassifier::query_tcx(interface, direction))?;
        let program = found.pop().context("this kernel has no tcx")?;
        anyhow::Ok(SchedClassifier::from_program_info(program, "hook".into())?)
    };
    let bare = [attached(&testbed.reflected_pod.veth, Ingress)?];
    let time_slower_hook = |interface| {
        let ours = [attached(interface, Ingress)?, attached(interface, Egress)?];
        let mut hooks = [(Dnsebpf, &ours[..]), (Reference, &bare[..])];
        plan.interleave(&mut hooks, |_, programs| {
            let times = programs
                .iter()
                .map(time_on_tcp_packet)
                .collect::<Result<Vec<_>>>()?;
            Ok([times.into_iter().fold(0.0, f64::max)])
        })
    };
    let [per_packet] = time_slower_hook(&testbed.hooked_pod.veth)?;
    let [on_uplink] = time_slower_hook("eth0")?;

    // The kernel's timing includes its own test loop.
    let own_time = per_packet[&Dnsebpf] - per_packet[&Reference];
    let own_time_on_uplink = on_uplink[&Dnsebpf] - on_uplink[&Reference];

    let sink = testbed
        .node
        .outside()
        .run(|| TcpListener::bind((GATEWAY, SINK_PORT)))?;
    let mut pods = [
        (Dnsebpf, &testbed.hooked_pod),
        (Reference, &testbed.plain_pod),
    ];
    // The difference is small beside the noise, so this takes many short rounds.
    let [bulk] = Plan {
        rounds: plan.rounds * 10,
        ..plan
    }
    .interleave(&mut pods, |_, pod| {
        Ok([gigabits_per_second(pod, &sink, plan.duration() / 10)?])
    })?;
    Ok(vec![
        Figure::new(
            "Other traffic, a test run of the slower hook",
            "ns",
            per_packet,
        )
        .reference("a bare program"),
        Figure::new(
            "Other traffic, the hook's own time per packet",
            "ns",
            only_ours(own_time),
        ),
        Figure::new(
            "Other traffic, the hook's own time per packet on the uplink",
            "ns",
            only_ours(own_time_on_uplink),
        ),
        Figure::new("Other traffic, bulk TCP", "Gbit/s", bulk).reference("no hook"),
    ])
}

/// Has the kernel time the attached program on a TCP segment, and returns nanoseconds per run.
fn time_on_tcp_packet(program: &SchedClassifier) -> Result<f64> {
    let mut frame = [0; 128];
    frame[12..24].copy_from_slice(&[0x08, 0x00, 0x45, 0, 0, 114, 0, 0, 0x40, 0, 64, 6]);
    frame[26..38].copy_from_slice(&[10, 244, 16, 2, 192, 0, 2, 1, 0x9c, 0x40, 0x01, 0xbb]);
    let options = TestRunOptions {
        data_in: Some(&frame),
        repeat: 2_000_000,
        ..Default::default()
    };
    Ok(program.test_run(options)?.duration.as_nanos() as f64)
}

fn gigabits_per_second(pod: &Pod, sink: &TcpListener, duration: Duration) -> Result<f64> {
    let mut sender = pod.tcp_stream((GATEWAY, SINK_PORT))?;
    let mut receiver = io::BufReader::with_capacity(1 << 18, sink.accept()?.0);
    let (chunk, start) = (vec![0; 1 << 18], Instant::now());
    let received = thread::spawn(move || io::copy(&mut receiver, &mut io::sink()));
    while start.elapsed() < duration {
        sender.write_all(&chunk)?;
    }
    drop(sender);
    let bytes = received.join().expect("copying does not panic")?;
    Ok(bytes as f64 * 8e-9 / start.elapsed().as_secs_f64())
}
