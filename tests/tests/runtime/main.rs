//! The shipped pods under kubelet, containerd and runc, on a node with cgroup v2, AppArmor enforcing,
//! no user namespaces and no bpffs. It changes the whole machine, so it runs only in a guest.

mod kubelet;

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use aya::maps::MapInfo;
use dnsebpf_tests::*;
use kubelet::{Container, Kubelet};
use serde_json::Value;

const MANIFEST: &str = include_str!("../../../deploy/dnsebpf.yaml");
const UNINSTALL_MANIFEST: &str = include_str!("../../../deploy/uninstall.yaml");
const PROFILE: &str = "cri-containerd.apparmor.d (enforce)";
const SERVERS: [std::net::IpAddr; 2] = [CLUSTER_IP, LOCAL_IP];
const RATE: u32 = 10;

/// Starting the node is slow, so one goes through every step.
#[test]
fn the_shipped_pod_starts_survives_the_oom_killer_and_is_replaced_and_removed() {
    assert!(slowdown() > 1, "run `cargo xtask test platforms`");
    fs::write("/proc/sys/user/max_user_namespaces", "0").unwrap();
    let began = Instant::now();
    let step = |name: &str| println!("{:4} s: {name}", began.elapsed().as_secs());
    let rig = Rig::on(Node::builder().without_bpffs());
    let pod = rig.pod();
    let kubelet = Kubelet::start(&rig);

    step("start");
    kubelet.add_pod("first", &daemon_spec());
    let first = Container::of(&kubelet.wait_until_ready("first", 0));
    assert_confined(&first);
    assert_logged(&kubelet.log("first", "mount-bpffs", 0), "mounted a bpffs");
    assert_serves(&rig, &pod);
    let flow_table = pinned_flow_table(&kubelet);
    let log = kubelet.log("first", "dnsebpf", 0);
    for sign in ["cannot pin", "not cached", "denied", "not permitted"] {
        assert!(!log.contains(sign), "{log}");
    }

    step("the OOM killer");
    let second = outlive_the_oom_killer(&rig, &pod, &kubelet, &first);
    assert_serves(&rig, &pod);
    assert_eq!(pinned_flow_table(&kubelet), flow_table);

    step("a pod after a gap");
    kubelet.remove_pod("first", &second);
    rig.assert_answerer(&pod, &SERVERS, Answerer::Fallback);
    kubelet.add_pod("next", &daemon_spec());
    let next = Container::of(&kubelet.wait_until_ready("next", 0));
    assert_logged(&kubelet.log("next", "mount-bpffs", 0), "already");
    assert_serves(&rig, &pod);
    assert_eq!(pinned_flow_table(&kubelet), flow_table);

    step("doctor");
    assert_doctor_names_the_value_that_works(&kubelet);

    step("uninstall");
    kubelet.remove_pod("next", &next);
    kubelet.add_pod("uninstall", &pod_spec(UNINSTALL_MANIFEST));
    kubelet.wait_until_ready("uninstall", 0);
    assert_eq!(kubelet.sh("grep -c ' /sys/fs/bpf ' /proc/mounts"), "1\n");
    let left = kubelet.sh("ls /sys/fs/bpf; ip link");
    assert!(!left.contains("dnsebpf"), "{left}");
    assert!(rig.ingress_programs(&pod.veth).is_empty());
    rig.assert_answerer(&pod, &[CLUSTER_IP], Answerer::Fallback);
    step("done");
}

/// The DaemonSet is a manifest's last object, and its pods' `spec` is its last field.
fn pod_spec(manifest: &str) -> String {
    let (_, fields) = manifest.rsplit_once("\n    spec:\n").unwrap();
    format!("    spec:\n{fields}")
}

/// With no API server there is no service account, and a flag names cluster DNS. Other names go to
/// the node's resolver, so that the mocks show who answered.
fn daemon_spec() -> String {
    let flags = format!("- --upstream=host\n            - --cluster-dns={CLUSTER_IP}\n");
    let mut spec = pod_spec(MANIFEST);
    for (shipped, replacement) in [
        ("      serviceAccountName: dnsebpf\n", ""),
        ("- --upstream=cluster\n", flags.as_str()),
    ] {
        assert!(spec.contains(shipped), "{shipped}");
        spec = spec.replace(shipped, replacement);
    }
    spec
}

#[track_caller]
fn assert_logged(log: &str, text: &str) {
    assert!(log.contains(text), "no {text:?} in:\n{log}");
}

fn assert_confined(daemon: &Container) {
    assert_eq!(daemon.read("attr/apparmor/current").trim(), PROFILE);
    let status = daemon.read("status");
    // The capabilities are NET_BIND_SERVICE, NET_ADMIN, SYS_ADMIN and SYS_RESOURCE.
    for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000001201400"] {
        assert!(status.contains(line), "{status}");
    }
    let setting = |name| fs::read_to_string(daemon.cgroup().join(name)).unwrap();
    assert_eq!(setting("memory.max"), format!("{}\n", 100 << 20));
    println!("memory.peak: {}", setting("memory.peak").trim());
}

/// The ID of a map that each instance takes over from its predecessor.
fn pinned_flow_table(kubelet: &Kubelet) -> u32 {
    let pin = kubelet.path("/sys/fs/bpf/dnsebpf/owner/CONNECTIONS");
    MapInfo::from_pin(pin).unwrap().id()
}

/// Checks misses at both addresses, and kernel hits.
fn assert_serves(rig: &Rig, pod: &Pod) {
    // A daemon that is short of CPU rightly sends some queries to the fallback.
    for server in SERVERS {
        for transport in TRANSPORTS {
            wait_until("the daemon to answer", || {
                rig.who_answers(pod, transport, server) == Answerer::Daemon
            });
        }
    }
    wait_until("a kernel hit", || {
        pod.ask(CLUSTER_IP, "popular.test");
        let page = rig.http_get("127.0.0.1:9253", "/metrics");
        let labels = [("outcome", "hit")];
        page.is_ok_and(|page| Metrics::parse(page.body).count("dnsebpf_packets_total", &labels) > 0)
    });
}

/// Fills the container's memory to its limit under load, and returns the next container.
fn outlive_the_oom_killer(
    rig: &Rig,
    pod: &Pod,
    kubelet: &Kubelet,
    daemon: &Container,
) -> Container {
    let name = |server, n| format!("n{n}.load{server}.test");
    let loads =
        [0, 1].map(|server| Load::start(pod, SERVERS[server], RATE, move |n| name(server, n)));
    loads[1].wait_for_more(RATE as usize);

    // kubelet has the kernel kill every process of a container once one of them is chosen.
    let procs = daemon.cgroup().join("cgroup.procs");
    let script = "echo $$ > $0; exec dd if=/dev/zero of=/dev/null bs=200M count=1";
    let filling = Instant::now();
    let filler = Command::new("sh").args(["-ec", script]).arg(procs).status();
    assert!(!filler.unwrap().success());
    wait_until("the daemon to die", || !daemon.runs());
    let (died, asked_before) = (Instant::now(), rig.cluster_dns.requests().len());

    let status = kubelet.wait_until_ready("first", 1);
    let ending = &status["lastState"]["terminated"];
    assert_eq!(ending["exitCode"], 137, "{ending}");
    let kills = rig.sh("dmesg | grep 'Memory cgroup out of memory: Killed process'");
    assert_logged(&kills, "(dnsebpf)");
    loads[1].wait_for_more(RATE as usize);

    let asked = rig.cluster_dns.requests().split_off(asked_before);
    for (server, report) in Load::finish_all(loads).into_iter().enumerate() {
        println!("at {}: {report}", SERVERS[server]);
        // The daemon takes the queries that it holds with it.
        let excused = filling - Duration::from_secs(1)..died;
        let is_excused = report.lost.iter().all(|sent| excused.contains(sent));
        assert!(is_excused && report.failed.is_empty(), "{report}");
        let zone = format!(".load{server}.");
        assert!(asked.iter().any(|request| request.name.contains(&zone)));
    }
    Container::of(&status)
}

fn assert_doctor_names_the_value_that_works(kubelet: &Kubelet) {
    let output = kubelet.sh("! dnsebpf doctor --json --privileges=userNamespace");
    let report: Value = serde_json::from_str(&output).unwrap();
    for (name, result, detail) in [
        ("capabilities", "ok", PROFILE),
        ("namespace", "fail", "user namespace"),
        ("privileges", "fail", "so set privileges=sysAdmin"),
        ("bpffs", "ok", ""),
    ] {
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == name).unwrap();
        assert_eq!(check["result"], result, "{check}");
        assert_logged(check["detail"].as_str().unwrap(), detail);
    }
}
