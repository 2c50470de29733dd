//! `--manage-resolv-conf` beside a running systemd-resolved.

use dnsebpf_tests::*;

use crate::cluster::new_name;
use crate::host::{PATH, await_refusal, await_resolvers, refusal, resolve, start};

const REGISTERED: &str = "systemd-resolved now sends cluster.local to 169.254.20.10";
const FIRST: &str = "198.51.100.1";
const SECOND: &str = "198.51.100.2";

struct Host {
    resolved: Resolved,
    cluster_dns: MockDns,
    upstream: MockDns,
    node: Node,
}

impl Host {
    fn new() -> Self {
        // Without the daemon, the host asks cluster DNS from a link-local address.
        let node = Node::builder().masquerade().build();
        let resolved = Resolved::start(&node);
        resolved.control(&format!("dns eth0 {FIRST}"));
        Self {
            resolved,
            cluster_dns: node.cluster_dns(),
            upstream: node.upstream(),
            node,
        }
    }

    /// Runs the binary as the DaemonSet does: with three capabilities, and the host's `/etc` and a
    /// read-only `/run` under a prefix.
    fn start_in_pod(&self, arguments: &str) -> Daemon {
        let script = format!(
            "mkdir -p /var/lib/host/etc /var/lib/host/run /run/dnsebpf
             mount --bind /etc /var/lib/host/etc
             mount --bind -o ro /run /var/lib/host/run
             mount -t tmpfs none /run/systemd; mount -t tmpfs none /run/dbus
             exec setpriv --bounding-set=-all,+net_admin,+bpf,+perfmon {} {arguments}",
            binary().display()
        );
        let mut command = self.node.command("unshare");
        command.args(["--mount", "sh", "-ec", &script]);
        Daemon::spawn(&self.node, command)
    }

    #[track_caller]
    fn assert_resolves_cluster_names(&self) {
        let name = format!("n{}.infra.svc.cluster.local", rand::random::<u64>());
        assert_eq!(resolve(&self.node, &name), mock_address(&name).to_string());
        assert!(self.cluster_dns.count(&name) > 0);
        assert_eq!(self.upstream.count(&name), 0);
    }

    #[track_caller]
    fn assert_outside_names_go_to(&self, resolver: &MockDns) {
        let name = new_name();
        assert_eq!(resolve(&self.node, &name), mock_address(&name).to_string());
        assert!(resolver.count(&name) > 0);
        assert_eq!(self.cluster_dns.count(&name), 0);
    }

    /// Neither its files nor its memory have any resolver but the uplink's.
    #[track_caller]
    fn assert_has_only(&self, resolver: &str) {
        assert_eq!(self.resolved.listed(), [resolver]);
        let servers = self.resolved.control("dns");
        let global = servers.lines().find(|line| line.starts_with("Global"));
        assert_eq!(global, Some("Global:"));
    }

    fn link(&self) -> String {
        self.node.sh(&format!("readlink {PATH}")).trim().to_owned()
    }
}

#[test]
fn cluster_names_resolve_and_no_file_ever_lists_the_cache() {
    let mut host = Host::new();
    let second = MockDns::start(host.node.outside(), UPSTREAM_2);
    let daemon = host.start_in_pod(&format!(
        "run --cluster-dns {CLUSTER_IP} --upstream host --host-search-domains \
         --manage-resolv-conf /var/lib/host{PATH}"
    ));
    daemon.wait_for_log(REGISTERED);
    host.assert_resolves_cluster_names();
    host.assert_outside_names_go_to(&host.upstream);
    host.assert_has_only(FIRST);
    assert_eq!(host.link(), Resolved::STUB_FILE);
    assert!(host.node.read(PATH).contains("search svc.cluster.local"));
    assert_eq!(refusal(&host.node), None);

    // The old resolver leaves systemd-resolved, and the cache too.
    host.resolved.control(&format!("dns eth0 {SECOND}"));
    host.assert_has_only(SECOND);
    host.assert_outside_names_go_to(&second);
    wait_until("the cache to ask the new resolver", || {
        let name = new_name();
        host.node.ask(LOCAL_IP, &name);
        second.count(&name) > 0
    });

    // The host loses our settings, and they come back.
    host.resolved.control("revert dnsebpf0");
    host.resolved.stop();
    await_refusal(&host.node, &daemon, "cannot be configured", "D-Bus run");
    assert_eq!(host.link(), Resolved::STUB_FILE);
    host.resolved.start_again();
    wait_until("the refusal to end", || refusal(&host.node).is_none());
    host.assert_resolves_cluster_names();

    daemon.kill();
    host.assert_resolves_cluster_names();
    host.assert_outside_names_go_to(&second);
    assert!(host.start_in_pod("uninstall").wait().success());
    host.assert_has_only(SECOND);
    assert!(!host.resolved.control("dns").contains("169.254"));
    assert!(!host.node.read(Resolved::UPLINK_FILE).contains("cluster"));
    assert_eq!(host.link(), Resolved::STUB_FILE);
    host.assert_outside_names_go_to(&second);
}

#[test]
fn what_a_release_taught_it_is_forgotten() {
    let host = Host::new();
    let cluster_ip = CLUSTER_IP.to_string();
    let flags = ["--cluster-dns", &cluster_ip, "--manage-resolv-conf", PATH];
    let teach = |signal| {
        host.resolved.control(&format!("dns eth0 {SECOND}"));
        let arguments = [&["run"], &flags[..]].concat();
        let release = host.node.daemon_of(&RELEASES[0].binary(), &arguments);
        await_resolvers(&host.node, PATH, SECOND);
        host.resolved.control(&format!("dns eth0 {FIRST}"));
        release.signal(signal);
        release.wait();
        assert_eq!(host.resolved.listed()[..2], ["169.254.20.10", SECOND]);
    };
    // A release that is stopped puts the link back itself, and one that is killed does not.
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        teach(signal);
        let daemon = start(&host.node, PATH, &[]);
        daemon.wait_for_log(REGISTERED);
        host.assert_has_only(FIRST);
        assert_eq!(host.link(), Resolved::STUB_FILE);
        host.assert_resolves_cluster_names();
        daemon.stop();
        assert!(!host.resolved.control("dns").contains("169.254"));
    }

    // The local address stays for as long as systemd-resolved cannot be told.
    teach(Signal::SIGKILL);
    host.node.sh("mv /run/dbus /run/hidden");
    for _ in 0..2 {
        let output = host.node.dnsebpf(&["uninstall"]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains("may still use 169.254.20.10"), "{error}");
        assert!(!output.status.success() && host.node.ip("link").contains("dnsebpf0"));
    }
    host.node.sh("mv /run/hidden /run/dbus");
    host.node.uninstall();
    host.assert_has_only(FIRST);
    assert_eq!(host.link(), Resolved::STUB_FILE);
}

#[test]
fn a_file_that_bypasses_the_stub_is_left_alone() {
    let host = Host::new();
    let foreign = format!("nameserver {FIRST}\n");
    for make in [
        format!("ln -sf {} {PATH}", Resolved::UPLINK_FILE),
        format!("rm {PATH}; printf '{foreign}' > {PATH}"),
    ] {
        host.node.sh(&make);
        let snapshot = || host.node.sh(&format!("stat -c '%N %i' {PATH}; cat {PATH}"));
        let before = snapshot();
        let daemon = start(&host.node, PATH, &[]);
        await_refusal(&host.node, &daemon, "does not ask", Resolved::STUB_FILE);
        assert_eq!(snapshot(), before);
        daemon.stop();
        assert_eq!(snapshot(), before);
        assert_eq!(host.resolved.listed(), [FIRST]);
    }
}

#[test]
fn a_frozen_one_does_not_keep_the_daemon_from_stopping() {
    let host = Host::new();
    let daemon = start(&host.node, PATH, &[]);
    daemon.wait_for_log(REGISTERED);
    host.resolved.freeze();
    assert!(daemon.stop().success());
    assert_eq!(host.link(), Resolved::STUB_FILE);
}
