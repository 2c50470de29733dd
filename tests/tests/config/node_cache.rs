//! The daemon in node-cache's place: its flags, its template and its mounted ConfigMaps.

use dnsebpf_tests::*;

const WEB: &str = "web.default.svc.cluster.local";

/// In the shape that Gardener installs.
pub const TEMPLATE: &str = "\
(node) {
    errors
    reload
    loop
    bind 169.254.20.10 10.96.0.10
    prometheus :9253
}
cluster.local:53 {
    import node
    cache {
        success 9984 30
        denial 9984 5
    }
    forward . __PILLAR__CLUSTER__DNS__ {
        force_tcp
    }
    health 169.254.20.10:8080
}
in-addr.arpa:53 ip6.arpa:53 {
    import node
    cache 30
    forward . __PILLAR__CLUSTER__DNS__ {
        force_tcp
    }
}
.:53 {
    import node
    import custom/*.override
    cache 30
    forward . __PILLAR__UPSTREAM__SERVERS__ {
        force_tcp
    }
}
";

/// Mounts or updates a ConfigMap as kubelet does: the keys link through `..data`, which is swapped.
fn mount(node: &Node, directory: &str, keys: &[(&str, &str)]) {
    let version = node.sh(&format!(
        "mkdir -p {directory} && cd {directory} && mktemp -d ..XXXXXX"
    ));
    let version = version.trim();
    let mut script = format!("cd {directory} && ln -s {version} ..next && mv -T ..next ..data");
    for (key, text) in keys {
        node.write(&format!("{directory}/{version}/{key}"), text);
        script += &format!(" && {{ test -L {key} || ln -s ..data/{key} {key}; }}");
    }
    node.sh(&script);
}

fn start(node: &Node, more_flags: &[&str]) -> Daemon {
    let flags = [
        "-localip",
        "169.254.20.10,10.96.0.10",
        "-conf",
        "/etc/Corefile",
        "-upstreamsvc",
        "kube-dns-upstream",
    ];
    let mut command = node.dnsebpf(&[&flags, more_flags].concat());
    command.env(
        "KUBE_DNS_UPSTREAM_SERVICE_HOST",
        UPSTREAM_SERVICE_IP.to_string(),
    );
    Daemon::spawn(node, command).ready()
}

fn transport_of(mock: &MockDns, name: &str) -> Option<Transport> {
    Some(mock.requests_for(name).first()?.transport)
}

#[track_caller]
fn assert_cached_at_both_addresses(daemon: &Daemon, pod: &Pod, cluster_dns: &MockDns) {
    for server in [CLUSTER_IP, LOCAL_IP] {
        pod.ask(server, WEB);
        let hits = daemon.kernel_hits();
        assert_eq!(addresses(&pod.ask(server, WEB)), [mock_address(WEB)]);
        assert_eq!(daemon.kernel_hits(), hits + 1);
    }
    assert_eq!(
        (cluster_dns.count(WEB), transport_of(cluster_dns, WEB)),
        (1, Some(Transport::Tcp))
    );
}

#[test]
fn gardeners_command_line_and_template_serve_pods() {
    let node = Node::new();
    let (cluster_dns, upstream, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    mount(&node, "/etc/coredns", &[("Corefile.base", TEMPLATE)]);
    let daemon = start(
        &node,
        &[
            "-setupiptables=false",
            "--skipteardown",
            "-forwardonexit=false",
            "-pidfile=/run/node-cache.pid",
        ],
    );

    assert_cached_at_both_addresses(&daemon, &pod, &cluster_dns);
    assert_eq!(
        pod.sh("dig +short outside.test").trim(),
        mock_address("outside.test").to_string()
    );
    assert!(
        pod.sh("getent ahostsv4 web")
            .contains(&mock_address(WEB).to_string())
    );
    assert_eq!(
        (
            upstream.count("outside.test"),
            cluster_dns.count("outside.test")
        ),
        (1, 0)
    );

    assert_eq!(
        node.http_get((LOCAL_IP, 8080), "/health").unwrap().status,
        200
    );
    let labels = [
        ("server", "dns://10.96.0.10:53"),
        ("zone", "cluster.local."),
    ];
    assert!(
        daemon
            .metrics_at("127.0.0.1:9353")
            .count("coredns_dns_requests_total", &labels)
            >= 2
    );
    assert_eq!(
        node.read("/run/node-cache.pid").trim(),
        daemon.pid().to_string()
    );
    daemon.wait_for_log("-setupiptables is not needed");
}

#[test]
fn run_steers_the_addresses_that_a_corefile_binds() {
    let node = Node::new();
    let (cluster_dns, pod) = (node.cluster_dns(), node.pod());
    let daemon = node.daemon_with_corefile(
        TEMPLATE,
        &["--cluster-dns", &UPSTREAM_SERVICE_IP.to_string()],
    );
    assert_cached_at_both_addresses(&daemon, &pod, &cluster_dns);
}

#[test]
fn a_finished_corefile_at_conf_needs_no_template() {
    let node = Node::new();
    let (cluster_dns, pod) = (node.cluster_dns(), node.pod());
    let finished = TEMPLATE
        .replace("__PILLAR__CLUSTER__DNS__", &CLUSTER_DNS.to_string())
        .replace("__PILLAR__UPSTREAM__SERVERS__", "/etc/resolv.conf");
    node.write("/etc/Corefile", &finished);
    let daemon = start(&node, &["-metrics-listen-address", "0"]);
    assert_cached_at_both_addresses(&daemon, &pod, &cluster_dns);
    daemon.wait_for_log("so that listener is off");
    assert_eq!(node.read("/etc/Corefile"), finished);
}

#[test]
fn the_kube_dns_config_map_applies_as_it_changes() {
    let node = Node::new();
    let (_cluster_dns, _upstream, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    let [stub, custom] =
        [UPSTREAM_2, UPSTREAM_3].map(|address| MockDns::start(node.outside(), address));
    mount(&node, "/etc/coredns", &[("Corefile.base", TEMPLATE)]);
    let daemon = start(&node, &[]);
    let reaches = |mock: &MockDns, name: &str| {
        pod.ask(CLUSTER_IP, name);
        mock.count(name) > 0
    };
    assert!(!reaches(&stub, "db.corp.test"));

    mount(
        &node,
        "/etc/kube-dns",
        &[(
            "stubDomains",
            &format!(r#"{{"corp.test": ["{UPSTREAM_2}"]}}"#),
        )],
    );
    wait_until("the stub domain applies to a cached name", || {
        reaches(&stub, "db.corp.test")
    });

    let upstreams = format!(r#"["{UPSTREAM_3}"]"#);
    mount(
        &node,
        "/etc/kube-dns",
        &[
            ("stubDomains", r#"{"corp.test": ["dns.corp.test"]}"#),
            ("upstreamNameservers", &upstreams),
        ],
    );
    wait_until("the good key applies", || reaches(&custom, "outside.test"));
    assert_eq!(transport_of(&custom, "outside.test"), Some(Transport::Udp));
    assert!(
        reaches(&stub, "other.corp.test"),
        "the bad key lost its last good version"
    );
    daemon.wait_for_log("/etc/kube-dns/stubDomains:1: `dns.corp.test` is not an IP address");
    assert!(daemon.metrics().count("coredns_reload_failed_total", &[]) > 0);
}

#[test]
fn a_swapped_template_applies_and_a_broken_one_survives_a_restart() {
    let node = Node::new();
    let (cluster_dns, _upstream, pod) = (node.cluster_dns(), node.upstream(), node.pod());
    mount(&node, "/etc/coredns", &[("Corefile.base", TEMPLATE)]);
    let daemon = start(&node, &[]);
    pod.ask(LOCAL_IP, WEB);
    let resolves_to =
        |name: &str, address: &str| addresses(&pod.ask(LOCAL_IP, name)) == [ip(address)];
    let hosts = |line: &str| format!("hosts {{\n{line}\nfallthrough\n}}\n");

    mount(
        &node,
        "/etc/coredns",
        &[(
            "Corefile.base",
            &format!("{TEMPLATE}a.test {{\n{}}}\n", hosts("10.0.0.1 a.test")),
        )],
    );
    wait_until("the new block applies", || {
        resolves_to("a.test", "10.0.0.1")
    });
    mount(
        &node,
        "/etc/custom",
        &[("b.override", &hosts("10.0.0.2 b.test"))],
    );
    wait_until("a glob beside -conf gains a match", || {
        resolves_to("b.test", "10.0.0.2")
    });
    pod.ask(LOCAL_IP, WEB);
    assert_eq!(
        cluster_dns.count(WEB),
        1,
        "an unchanged block lost its cache"
    );

    mount(
        &node,
        "/etc/coredns",
        &[("Corefile.base", &format!("{TEMPLATE}}}\nb.test {{\n}}\n"))],
    );
    daemon.wait_for_log("stray `}`");
    assert!(resolves_to("a.test", "10.0.0.1"));
    assert!(daemon.stop().success());

    let restarted = start(&node, &[]);
    let over_tcp =
        |name| addresses(&pod.exchange(Transport::Tcp, LOCAL_IP, &query(name, RecordType::A)));
    assert_eq!(
        [over_tcp("a.test"), over_tcp("b.test")],
        [[ip("10.0.0.1")], [ip("10.0.0.2")]]
    );
    assert_eq!(
        restarted
            .metrics()
            .count("coredns_reload_failed_total", &[]),
        1
    );
}

#[test]
fn another_port_is_steered_with_dns_port() {
    let node = Node::new();
    let (_upstream, pod) = (node.upstream(), node.pod());
    node.write("/etc/Corefile", ". {\n cache\n prometheus __PROMETHEUS__ENDPOINT__\n forward . __PILLAR__UPSTREAM__SERVERS__\n}\n");
    let daemon = start(&node, &["-dns.port", "5353"]);
    for _ in 0..2 {
        assert_eq!(
            addresses(&pod.ask((LOCAL_IP, 5353), "a.test")),
            [mock_address("a.test")]
        );
    }
    assert_eq!(daemon.kernel_hits(), 1);
}

#[test]
fn the_filled_in_template_is_written_to_conf_and_never_loaded() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    mount(&node, "/etc/coredns", &[("Corefile.base", TEMPLATE)]);
    let daemon = start(&node, &[]);
    let filled_in = TEMPLATE
        .replace("__PILLAR__CLUSTER__DNS__", "10.96.0.53:53")
        .replace("__PILLAR__UPSTREAM__SERVERS__", "/etc/resolv.conf");
    assert!(node.read("/etc/Corefile").ends_with(&filled_in));

    let keys = [
        ("stubDomains", r#"{"corp.test": ["198.51.100.2"]}"#),
        ("upstreamNameservers", r#"["198.51.100.3"]"#),
    ];
    mount(&node, "/etc/kube-dns", &keys);
    wait_until("the ConfigMap to show", || {
        let text = node.read("/etc/Corefile");
        ["corp.test.:53 {", ". 198.51.100.2:53", ". 198.51.100.3:53"]
            .iter()
            .all(|part| text.contains(part))
    });
    let checked = node.dnsebpf(&["check", "/etc/Corefile"]).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");

    node.sh("rm /etc/coredns/Corefile.base");
    daemon.wait_for_log("/etc/Corefile was written by dnsebpf");
}

#[test]
fn a_file_of_the_users_at_conf_is_left_alone() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    mount(&node, "/etc/coredns", &[("Corefile.base", TEMPLATE)]);
    node.write("/etc/Corefile", ". {\nwhoami\n}\n");
    start(&node, &[]).wait_for_log("not written to /etc/Corefile");
    assert_eq!(node.read("/etc/Corefile"), ". {\nwhoami\n}\n");
}
