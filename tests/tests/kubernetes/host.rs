//! `--manage-resolv-conf`.

use std::fs;

use dnsebpf_tests::*;

use crate::cluster::{APPLIES, new_name};
use crate::status;

pub const PATH: &str = "/etc/resolv.conf";
pub const ORIGINAL: &str =
    "# by hand\r\nsearch corp.test\nnameserver 198.51.100.1\noptions ndots:2";

pub fn start(node: &Node, path: &str, flags: &[&str]) -> Daemon {
    let cluster_ip = CLUSTER_IP.to_string();
    let usual = ["run", "--cluster-dns", &cluster_ip, "--manage-resolv-conf"];
    node.daemon(&[&usual, &[path][..], flags].concat())
}

#[track_caller]
pub fn await_resolvers(node: &Node, path: &str, after_ours: &str) {
    let expected = [LOCAL_IP.to_string(), after_ours.to_owned()];
    wait_within(APPLIES, &format!("{path} to list {expected:?}"), || {
        let text = fs::read_to_string(node.path(path)).unwrap_or_default();
        let lines = text.lines();
        lines
            .filter_map(|l| l.strip_prefix("nameserver "))
            .eq(&expected)
    });
}

/// The first address that libc finds.
pub fn resolve(node: &Node, name: &str) -> String {
    let output = node.sh(&format!("getent ahostsv4 {name}"));
    output.split_whitespace().next().unwrap().to_owned()
}

/// A kubeconfig whose API server is not there.
pub fn unreachable_cluster(node: &Node) -> &'static str {
    let kubeconfig = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{GATEWAY}:6443'}}}}]"
    );
    node.write("/run/kubeconfig", kubeconfig)
}

/// The problem that `status` reports with the host's file: its message and its remedy.
pub fn refusal(node: &Node) -> Option<String> {
    let problem = status::problem(node, "resolv_conf")?;
    Some(format!("{} {}", problem["message"], problem["remedy"]))
}

/// Both the log and `status` must give the cause and the remedy.
#[track_caller]
pub fn await_refusal(node: &Node, daemon: &Daemon, cause: &str, remedy: &str) {
    for text in [daemon.wait_for_log(cause), refusal(node).unwrap()] {
        assert!(text.contains(cause) && text.contains(remedy), "{text}");
    }
}

#[test]
fn the_host_resolves_cluster_names_and_gets_its_file_back() {
    let node = Node::new();
    let (cluster_dns, _upstream) = (node.cluster_dns(), node.upstream());
    let registry = "registry.infra.svc.cluster.local";
    cluster_dns.respond(move |request| {
        if request.name == registry {
            request.default_reply()
        } else {
            request.nxdomain(30)
        }
    });
    node.write(PATH, ORIGINAL);
    node.sh("chmod 664 /etc/resolv.conf");
    let daemon = start(&node, PATH, &["--host-search-domains"]);
    await_resolvers(&node, PATH, "198.51.100.1");
    let managed = node.read(PATH);
    assert!(managed.contains("\nsearch corp.test svc.cluster.local cluster.local\n"));
    assert!(managed.ends_with("\noptions ndots:2"));
    let address = mock_address(registry).to_string();
    assert_eq!(resolve(&node, "registry.infra"), address);
    daemon.wait_for_log("--upstream host");

    // A successor keeps the file managed, and it is the one that restores it.
    let successor = start(&node, PATH, &["--host-search-domains"]);
    daemon.stop();
    assert_eq!(node.read(PATH), managed);
    node.write(PATH, ORIGINAL);
    node.sh("chmod 664 /etc/resolv.conf");
    await_resolvers(&node, PATH, "198.51.100.1");
    successor.stop();
    assert_eq!(node.read(PATH), ORIGINAL);
    assert_eq!(node.sh("stat -c %a /etc/resolv.conf"), "664\n");
}

#[test]
fn a_reset_is_repaired_and_its_resolvers_are_used() {
    let node = Node::new();
    let second = MockDns::start(node.outside(), UPSTREAM_2);
    let daemon = start(&node, PATH, &["--upstream", "host"]);
    await_resolvers(&node, PATH, "198.51.100.1");
    let reset = "nameserver 198.51.100.2\n";
    node.write(PATH, reset);
    await_resolvers(&node, PATH, "198.51.100.2");
    wait_until("the new resolver to be asked", || {
        let name = new_name();
        node.ask(LOCAL_IP, &name);
        second.count(&name) > 0
    });
    for damage in ["rm", "truncate -s 0"] {
        node.sh(&format!("{damage} {PATH}"));
        await_resolvers(&node, PATH, "198.51.100.2");
    }
    daemon.stop();
    assert_eq!(node.read(PATH), reset);
    assert!(!daemon.log().contains("--upstream host"));
}

#[test]
fn a_crash_never_makes_the_managed_file_the_original() {
    let node = Node::new();
    let _upstream = node.upstream();
    node.write(PATH, ORIGINAL);
    let crash = || {
        let daemon = start(&node, PATH, &[]);
        await_resolvers(&node, PATH, "198.51.100.1");
        let backup = node.path("/var/lib/dnsebpf/resolv-conf.json");
        wait_until("the backup", || backup.exists());
        daemon.kill();
    };
    crash();
    crash();
    node.sh("rm -r /var/lib/dnsebpf");
    crash();
    let name = "alive.example.test";
    assert_eq!(resolve(&node, name), mock_address(name).to_string());
    for _ in 0..2 {
        node.uninstall();
        assert_eq!(node.read(PATH), ORIGINAL);
    }
}

#[test]
fn a_link_is_replaced_followed_and_restored() {
    let node = Node::new();
    // The host's files as a pod sees them, where an absolute link points elsewhere.
    let path = "/run/host/etc/resolv.conf";
    let linked = "/run/NetworkManager/resolv.conf";
    let in_pod = format!("/run/host{linked}");
    for target in [
        linked.to_owned(),
        format!("..{linked}"),
        format!("/var{linked}"),
    ] {
        node.write(&in_pod, ORIGINAL);
        node.sh(&format!("mkdir -p /run/host/etc; ln -sf {target} {path}"));
        let daemon = start(&node, path, &[]);
        await_resolvers(&node, path, "198.51.100.1");
        assert!(node.read(path).contains("\nsearch corp.test\n"));
        let changed = "nameserver 198.51.100.2\n";
        node.write(&in_pod, changed);
        await_resolvers(&node, path, "198.51.100.2");
        daemon.stop();
        assert_eq!(node.sh(&format!("readlink {path}")).trim(), target);
        assert_eq!(node.read(&in_pod), changed);
    }
}

#[test]
fn the_owner_mode_label_and_other_attributes_are_kept() {
    let node = Node::new();
    let (label, note) = ("security.selinux", "user.note");
    let set = |name, value: &str| {
        let set = node.run(|| xattr::set(PATH, name, value.as_bytes()));
        set.expect("set an attribute");
    };
    let attributes = |format: &str| {
        let values = [label, note].map(|name| node.run(|| xattr::get(PATH, name)).unwrap());
        (node.sh(&format!("stat -c '{format}' {PATH}")), values)
    };
    let target = node.write("/run/linked.conf", ORIGINAL);
    let (file, link) = (
        format!("chown 0:1234 {PATH}; chmod 664 {PATH}"),
        format!("ln -sf {target} {PATH}"),
    );
    // With the DaemonSet's capabilities, no other file can be given them.
    let in_pod = "--bounding-set=-all,+net_admin,+bpf,+perfmon";
    for (make, capabilities, format) in [
        (&file, "--bounding-set=+all", "%u %g %a"),
        (&file, in_pod, "%u %g %a"),
        (&link, "--bounding-set=+all", "%u %g"),
    ] {
        node.sh(make);
        set(label, "system_u:object_r:net_conf_t:s0\0");
        if *make == file {
            set(note, "kept");
        }
        let before = attributes(format);
        let mut command = node.command("setpriv");
        command.arg(capabilities).arg(binary());
        command.args(["run", "--manage-resolv-conf", PATH]);
        let daemon = Daemon::spawn(&node, command).ready();
        await_resolvers(&node, PATH, "198.51.100.1");
        assert_eq!(attributes(format), before, "{make} {capabilities}");
        daemon.stop();
        assert!(!node.read(PATH).contains("dnsebpf"));
        assert_eq!(attributes(format), before, "{make} {capabilities}");
    }

    // The owner of a link gets no right to write the file.
    node.sh(&format!("chown -h 1234:1234 {PATH}"));
    let _daemon = start(&node, PATH, &[]);
    await_resolvers(&node, PATH, "198.51.100.1");
    assert_eq!(attributes("%u %g %a").0, "0 0 644\n");
}

#[test]
fn a_link_whose_target_is_out_of_sight_is_left_alone() {
    let node = Node::new();
    let (path, target) = ("/run/host/etc/resolv.conf", "/opt/net/resolv.conf");
    node.sh(&format!("mkdir -p /run/host/etc; ln -s {target} {path}"));
    let daemon = start(&node, path, &[]);
    await_refusal(&node, &daemon, "not mounted here", "Mount that file's");
    assert_eq!(node.sh(&format!("readlink {path}")).trim(), target);
    node.write(&format!("/run/host{target}"), ORIGINAL);
    await_resolvers(&node, path, "198.51.100.1");
}

#[test]
fn a_bind_mount_is_written_in_place() {
    let node = Node::new();
    let source = node.write("/run/mounted.conf", ORIGINAL);
    node.sh(&format!("mount --bind {source} {PATH}"));
    let daemon = start(&node, PATH, &[]);
    await_resolvers(&node, source, "198.51.100.1");
    daemon.stop();
    assert_eq!(node.read(source), ORIGINAL);
}

#[test]
fn with_the_cluster_down_outside_names_resolve_and_cluster_names_stay_inside() {
    let node = Node::new();
    let upstream = node.upstream();
    let kubeconfig = unreachable_cluster(&node);
    let cluster_ip = CLUSTER_IP.to_string();
    let usual = [
        "run",
        "--kubeconfig",
        kubeconfig,
        "--manage-resolv-conf",
        PATH,
    ];
    for knowing in [&[][..], &["--cluster-dns", &cluster_ip]] {
        let daemon = node.daemon(&[&usual, knowing].concat());
        await_resolvers(&node, PATH, "198.51.100.1");
        let name = new_name();
        assert_eq!(addresses(&node.ask(LOCAL_IP, &name)), [mock_address(&name)]);
        assert_eq!(resolve(&node, &name), mock_address(&name).to_string());
        let web = "web.default.svc.cluster.local";
        assert_eq!(
            node.ask(LOCAL_IP, web).response_code,
            ResponseCode::ServFail
        );
        assert_eq!(upstream.count(web), 0);
        daemon.stop();
    }
}

#[test]
fn with_the_dataplane_off_the_file_lists_loopback_and_is_not_a_loop() {
    let node = Node::new();
    let _upstream = node.upstream();
    let flags = ["--dataplane", "off", "--manage-resolv-conf", PATH];
    let corefile = ". {\n forward . /etc/resolv.conf {\n policy sequential\n }\n}";
    let daemon = node.daemon_with_corefile(corefile, &flags);
    daemon.wait_for_log("now lists 127.0.0.1 first");
    let added = format!("nameserver {UPSTREAM_2}\n");
    node.write(PATH, node.read(PATH) + &added);
    daemon.wait_for_log("reloaded");
    let name = new_name();
    assert_eq!(
        addresses(&node.ask("127.0.0.1", &name)),
        [mock_address(&name)]
    );
    daemon.stop();
    assert!(!daemon.log().contains("loop"), "{}", daemon.log());
    // An edit of the managed file is the host's own, and stays.
    assert_eq!(node.read(PATH), format!("nameserver {UPSTREAM}\n{added}"));
}
