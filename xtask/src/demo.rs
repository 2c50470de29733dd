//! `cargo xtask demo`: a miss, a kernel hit, and what happens when the daemon dies.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dnsebpf_tests::*;

use crate::{cargo, setup};

const SAMPLES: usize = 101;
const SERVICE: &str = "web.default.svc.cluster.local";

#[derive(clap::Args)]
pub struct Args {
    /// Set on the second run, as root, once the binary is built
    #[arg(long, hide = true)]
    built: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.built {
        return show();
    }
    setup::for_sealed_node()?;
    let binary = cargo::binary_under_test("checked")?;
    cargo::rerun_as_root(&env::current_exe()?, &binary)
}

fn show() -> Result<()> {
    println!("A sealed node: one pod, a mock cluster DNS behind {CLUSTER_IP}, a mock upstream.");
    let node = Node::new();
    let (cluster_dns, _upstream) = (node.cluster_dns(), node.upstream());
    let pod = node.pod();
    let client = pod.connect(Transport::Udp, LOCAL_IP)?;

    println!("$ dnsebpf run --cluster-dns {CLUSTER_IP}\n");
    let daemon = node.daemon(&["run", "--cluster-dns", &CLUSTER_IP.to_string()]);
    println!("The pod asks {LOCAL_IP}, {SAMPLES} times for each row.\n");
    println!("{:<34}{:>12}{:>22}", "", "median", "sent to cluster DNS");
    let row = |title: &str, name: &dyn Fn(usize) -> String| -> Result<()> {
        let is_ours = |request: &&Request| request.name.ends_with(SERVICE);
        let forwarded = || cluster_dns.requests().iter().filter(is_ours).count();
        let before = forwarded();
        let median = median_latency(&client, name)?.as_secs_f64() * 1e6;
        println!("{title:<34}{median:>9.1} µs{:>22}", forwarded() - before);
        Ok(())
    };
    let first_names = |n| format!("a{n}.{SERVICE}");
    row("New names: misses", &first_names)?;
    row("The same names: kernel hits", &first_names)?;
    let hits = daemon.kernel_hits();
    daemon.kill();
    row("After kill -9, the same names", &first_names)?;
    row("After kill -9, new names", &|n| format!("b{n}.{SERVICE}"))?;
    println!("\nBefore the kill, dnsebpf_packets_total{{outcome=\"hit\"}} was {hits}.");
    println!("Every query was answered. The node goes away with this process.");
    Ok(())
}

fn median_latency(client: &Client, name: &dyn Fn(usize) -> String) -> Result<Duration> {
    let mut latencies = Vec::new();
    for name in (0..SAMPLES).map(name) {
        let request = encode(&query(&name, RecordType::A));
        let start = Instant::now();
        client.send_bytes(&request)?;
        let reply = client.receive_bytes()?;
        latencies.push(start.elapsed());
        let found = addresses(&Message::from_vec(&reply)?);
        ensure!(
            found == [mock_address(&name)],
            "{name} resolved to {found:?}"
        );
    }
    latencies.sort();
    Ok(latencies[SAMPLES / 2])
}
