//! `cargo xtask bench-kubernetes`: memory and sync time beside CoreDNS, and how soon changes apply.

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use super::memory::mebibytes;
use super::rounds::median;
use super::{api_load, api_objects};
use crate::{cargo, setup};

const ROUNDS: usize = 3;
const CHANGES: u32 = 20;
const NAMESPACES: u32 = 50;
const WRITERS: usize = 4;
/// Long enough for start-up to have ended.
const SETTLE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of the cluster, rising
    #[arg(long, default_value = "0,1000,10000", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(..=50_000))]
    services: Vec<u32>,
    /// Measure memory with many policies and ConfigMaps instead
    #[arg(long, conflicts_with = "services")]
    objects: bool,
    /// Measure the load on the API server with this many policies instead
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["services", "objects"])]
    policies: Option<u32>,
    /// Set on the second run, as root, once the binary is built
    #[arg(long, hide = true)]
    built: bool,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.services.is_sorted(), "--services must rise");
    if args.built && args.objects {
        return api_objects::measure();
    }
    if let Some(policies) = args.policies.filter(|_| args.built) {
        return api_load::measure(policies);
    }
    if args.built {
        return measure(&args.services);
    }
    setup::run()?;
    let binary = cargo::binary_under_test("release")?;
    cargo::rerun_as_root(&env::current_exe()?, &binary)
}

fn measure(sizes: &[u32]) -> Result<()> {
    let node = Node::new();
    let api = ApiServer::start(&node, NODE_IP, &[]);
    let kubeconfig = api.kubeconfig("admin");
    let corefile = format!(
        ".:53 {{
            ready :8181
            cache 600
            kubernetes cluster.local in-addr.arpa ip6.arpa {{
                kubeconfig {kubeconfig} default
                ttl 600
            }}
        }}"
    );
    let corefile = node.write("/run/Corefile", corefile);
    for number in 0..NAMESPACES {
        api.apply(&namespace(&format!("team-{number}")));
    }
    idle_cluster(&node, &api, &kubeconfig);

    println!("\nMedians of {ROUNDS} starts. Each Service has 2 ports and 3 endpoints.");
    println!("| Services | Server | Resident, MiB | Peak, MiB | Start to ready, ms |");
    println!("|---|---|---|---|---|");
    let mut made = 0;
    for &size in sizes {
        add_services(&api, made..size);
        made = size;
        let ours = ["run", "--dataplane", "off", "--corefile", corefile];
        let servers = [
            (binary(), &ours[..]),
            (tool("coredns"), &["-conf", corefile]),
        ];
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((program, args), samples) in servers.iter().zip(&mut samples) {
                samples.push(start_up(&node, || node.spawn(program, args), size)?);
            }
        }
        for (server, samples) in ["dnsebpf", "CoreDNS"].iter().zip(samples) {
            let [resident, peak, ready] = [0, 1, 2].map(|i| median(samples.iter().map(|s| s[i])));
            println!("| {size} | {server} | {resident:.1} | {peak:.1} | {ready:.0} |");
        }
    }

    let _daemon = node.daemon(&["run", "--corefile", corefile]);
    let changing = json!({ "clusterIP": "None" });
    api.apply(&service("default/changing", changing));
    let name = "changing.default.svc.cluster.local";
    changes("An endpoint", &node, &api, name, |address| {
        endpoint_slice("default/changing", json!([]), &[endpoint(address)])
    });
    Ok(())
}

pub(super) fn add_cluster_dns(node: &Node, api: &ApiServer) -> MockDns {
    let ports = json!([{ "name": "dns", "port": 53, "protocol": "UDP" }]);
    let name = "kube-system/kube-dns";
    api.apply(&service(
        name,
        json!({ "clusterIP": CLUSTER_IP, "ports": ports, "selector": { "k8s-app": "kube-dns" } }),
    ));
    api.apply(&endpoint_slice(name, ports, &[endpoint(CLUSTER_DNS)]));
    node.cluster_dns()
}

/// The daemon as the manifest runs it, in a cluster with nothing but kube-dns.
fn idle_cluster(node: &Node, api: &ApiServer, kubeconfig: &str) {
    let _cluster_dns = add_cluster_dns(node, api);
    let daemon = node.daemon(&["run", "--kubeconfig", kubeconfig, "--node-name", NODE_NAME]);
    thread::sleep(SETTLE);
    let Memory { resident, maps } = daemon.memory();
    let [resident, maps] = [resident, maps].map(mebibytes);
    println!("Idle cluster: {resident:.1} MiB resident and {maps:.1} MiB of maps.");
    changes("A ConfigMap", node, api, "custom.test", |address| {
        let hosts = json!({ "NodeHosts": format!("{address} custom.test") });
        config_map("kube-system/coredns", hosts)
    });
    daemon.stop();
}

/// Times each change from before its write to the first answer that shows it, with the old one cached.
fn changes(what: &str, node: &Node, api: &ApiServer, name: &str, object: impl Fn(&str) -> Value) {
    let client = node.connect(Transport::Udp, LOCAL_IP).expect("a socket");
    let time = |number| {
        let address = format!("10.250.0.{}", number + 1);
        let start = Instant::now();
        api.apply(&object(&address));
        wait_until("the new address", || {
            let reply = client.exchange(&query(name, RecordType::A));
            reply.is_ok_and(|reply| addresses(&reply) == [ip(&address)])
        });
        let took = start.elapsed().as_secs_f64() * 1e3;
        // Uneven pauses, so that changes do not fall in step with a timer.
        thread::sleep(Duration::from_millis(37) * number);
        took
    };
    let times: Vec<_> = (0..=CHANGES).map(time).skip(1).collect();
    let slowest = times.iter().copied().fold(0.0, f64::max);
    let median = median(times.into_iter());
    println!("{what} changed {CHANGES} times: median {median:.0} ms, slowest {slowest:.0} ms.");
}

/// Resident and peak memory in MiB, and the milliseconds until it is ready and listening.
fn start_up(node: &Node, spawn: impl Fn() -> Process, size: u32) -> Result<[f64; 3]> {
    let start = Instant::now();
    let server = spawn();
    wait_until("/ready", || {
        let page = node.http_get((NODE_IP, 8181), "/ready");
        page.is_ok_and(|page| page.status == 200) && node.tcp_stream(NODE_IP).is_ok()
    });
    let ready = start.elapsed();
    for number in (0..size).step_by(97) {
        let name = format!(
            "app-{number}.team-{}.svc.cluster.local",
            number % NAMESPACES
        );
        let found = addresses(&node.ask(NODE_IP, &name));
        ensure!(!found.is_empty(), "{name} did not resolve");
    }
    thread::sleep(SETTLE);
    let resident = mebibytes(server.memory().resident);
    let peak = mebibytes(server.status_bytes("VmHWM:"));
    Ok([resident, peak, ready.as_secs_f64() * 1e3])
}

/// One Service in ten is headless.
fn add_services(api: &ApiServer, numbers: Range<u32>) {
    let add = |number: u32| {
        let name = format!("team-{}/app-{number}", number % NAMESPACES);
        let ports = json!([{ "name": "http", "port": 80 }, { "name": "metrics", "port": 9090 }]);
        let cluster_ip = if number.is_multiple_of(10) {
            "None"
        } else {
            ""
        };
        let endpoints = [0, 1, 2].map(|replica| {
            let [_, _, high, low] = number.to_be_bytes();
            let pod = json!({ "kind": "Pod", "name": format!("app-{number}-{replica}") });
            let address = format!("10.{}.{high}.{low}", 128 + replica);
            merged(endpoint(address), json!({ "targetRef": pod }))
        });
        api.apply(&service(
            &name,
            json!({ "clusterIP": cluster_ip, "ports": ports }),
        ));
        api.apply(&endpoint_slice(&name, ports, &endpoints));
    };
    in_parallel(numbers, add);
}

pub(super) fn in_parallel(numbers: Range<u32>, write: impl Fn(u32) + Sync) {
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let share = numbers.clone().skip(writer).step_by(WRITERS);
            scope.spawn(|| share.for_each(&write));
        }
    });
}
