//! `dnsebpf doctor`, on sound nodes and on faulty ones.

use dnsebpf_tests::*;

use crate::{Finished, finish, unprivileged};

fn doctor(node: &Node) -> Finished {
    finish(node.dnsebpf(&["doctor", "--json"]))
}

#[track_caller]
fn assert_finding(run: &Finished, name: &str, result: &str, parts: &[&str]) {
    let report = run.json();
    let checks = report["checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(check["result"], result, "{check}");
    for part in parts {
        assert!(check["detail"].as_str().unwrap().contains(part), "{check}");
    }
}

#[test]
fn a_sound_node_passes_and_is_left_untouched() {
    let node = Node::new();
    let _pod = node.pod();
    let state = || {
        node.sh("ip link; nft list ruleset; cat /proc/net/ip*_tables_names; ls /sys/fs/bpf /run /var/lib")
    };
    let before = state();
    let run = doctor(&node);
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    for name in [
        "kernel",
        "btf",
        "capabilities",
        "namespace",
        "programs",
        "privileges",
        "bpffs",
        "cni",
        "firewall",
        "node-cache",
    ] {
        assert_finding(&run, name, "ok", &[]);
    }
    let table = finish(node.dnsebpf(&["doctor"])).stdout;
    assert!(
        table.starts_with("CHECK") && table.contains("\nfirewall "),
        "{table}"
    );
    assert_eq!(state(), before);
}

#[test]
fn missing_capabilities_fail_by_name() {
    let node = Node::new();
    let run = finish(unprivileged(&node, "doctor --json"));
    assert_eq!(run.code, Some(1));
    assert_finding(
        &run,
        "capabilities",
        "fail",
        &["CAP_NET_ADMIN and CAP_BPF and CAP_PERFMON"],
    );
}

/// A chroot stands in for `user.max_user_namespaces=0`: the kernel makes no user namespace there.
#[test]
fn root_is_told_which_of_the_charts_values_would_start() {
    let node = Node::new();
    node.sh("mkdir /run/root; mount --rbind / /run/root");
    let doctor = |flags: &[&str]| {
        let mut chroot = node.command("chroot");
        chroot.arg("/run/root").arg(binary());
        chroot.args(["doctor", "--json"]).args(flags);
        finish(chroot)
    };
    let run = doctor(&[]);
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    let verdicts = "sysAdmin would start; userNamespace would not start";
    assert_finding(&run, "privileges", "ok", &[verdicts]);

    let run = doctor(&["--privileges=userNamespace"]);
    assert_eq!(run.code, Some(1));
    assert_finding(&run, "namespace", "fail", &["user namespace"]);
    assert_finding(&run, "privileges", "fail", &["set privileges=sysAdmin"]);
}

#[test]
fn in_the_charts_pod_its_own_value_is_tried() {
    let node = Node::new();
    // A test machine may lack SYS_RESOURCE, and then cannot pass it on.
    let held = node.sh("setpriv --dump").to_uppercase();
    let is_held = |name: &str| name != "SYS_RESOURCE" || held.contains(name);
    for (value, other) in [("sysAdmin", "userNamespace"), ("userNamespace", "sysAdmin")] {
        let objects = chart::objects(&format!("privileges={value},uninstall.hook=false"));
        let daemon_set = objects.iter().find(|it| it["kind"] == "DaemonSet").unwrap();
        let container = &daemon_set["spec"]["template"]["spec"]["containers"][0];
        let added = &container["securityContext"]["capabilities"]["add"];
        let added = added.as_array().unwrap().iter();
        let added = added.map(|name| name.as_str().unwrap());
        let added: Vec<_> = added.filter(|name| is_held(name)).collect();
        let kept = added.join(",+").to_lowercase();
        let mut setpriv = node.command("setpriv");
        setpriv.arg(format!("--bounding-set=-all,+{kept}"));
        setpriv.arg(binary()).args(["doctor", "--json"]);

        let run = finish(setpriv);
        assert_eq!(run.code, Some(0), "{}", run.stdout);
        assert_finding(&run, "capabilities", "ok", &added);
        let starts = format!("{value} would start");
        let untried = format!("{other} cannot be tried");
        assert_finding(&run, "privileges", "ok", &[&starts, &untried]);
    }
}

#[test]
fn a_missing_bpffs_gets_a_warning_and_a_cni_with_policies_does_not() {
    let node = Node::builder().without_bpffs().build();
    node.ip("link add cilium_host type veth peer name cilium_net");
    let run = doctor(&node);
    assert_eq!(run.code, Some(0));
    assert_finding(&run, "bpffs", "warn", &["/sys/fs/bpf"]);
    assert_finding(&run, "cni", "ok", &["can be hooked", "Cilium"]);
}

#[test]
fn whatever_stops_forwarding_is_named() {
    let node = Node::builder().forward_drop().build();
    node.sh("iptables-legacy -P FORWARD DROP; ip6tables-legacy -P FORWARD DROP; ip6tables-nft -P FORWARD DROP");
    let chains = [
        "nftables inet firewall forward",
        "nftables ip6 filter FORWARD",
        "iptables-legacy filter FORWARD",
        "ip6tables-legacy filter FORWARD",
    ];
    assert_finding(&doctor(&node), "firewall", "warn", &chains);

    let node = Node::new();
    node.sh("iptables-legacy -P INPUT DROP; iptables-nft -P FORWARD ACCEPT");
    assert_finding(&doctor(&node), "firewall", "ok", &[]);
    node.sysctl("net.ipv4.ip_forward", "0");
    assert_finding(&doctor(&node), "firewall", "warn", &["ip_forward"]);
}

#[test]
fn node_cache_is_found_in_each_backend_and_family() {
    for (iptables, named_as, address) in [
        ("iptables-nft", "nftables ip", CLUSTER_IP),
        ("ip6tables-nft", "nftables ip6", CLUSTER_IP_V6),
        ("iptables-legacy", "iptables-legacy", CLUSTER_IP),
        ("ip6tables-legacy", "ip6tables-legacy", CLUSTER_IP_V6),
    ] {
        let node = Node::new();
        node.sh(&format!(
            "{iptables} -t raw -A OUTPUT -p udp -j NOTRACK -m comment --comment other"
        ));
        node.leave_node_cache_behind(iptables, &[address]);
        let parts = [
            "interface nodelocaldns",
            &format!("for {address}:"),
            &format!("2 in {named_as} raw PREROUTING"),
            &format!("4 in {named_as} raw OUTPUT"),
            &format!("2 in {named_as} filter INPUT"),
        ];
        assert_finding(&doctor(&node), "node-cache", "warn", &parts);
    }
}
