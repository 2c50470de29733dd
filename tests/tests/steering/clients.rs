//! dig and glibc, against node-cache's command line and a Corefile of its usual shape.

use dnsebpf_tests::*;

fn start_as_node_cache(node: &Node) -> Daemon {
    let block = |zone: &str, target: &str| {
        format!(
            "{zone}:53 {{\nerrors\ncache 30\nreload\nloop\nbind {LOCAL_IP} {CLUSTER_IP}\n\
             forward . {target} {{\nforce_tcp\n}}\nprometheus :9253\n}}\n"
        )
    };
    let template = block("cluster.local", "__PILLAR__CLUSTER__DNS__")
        + &block(".", "__PILLAR__UPSTREAM__SERVERS__");
    node.write("/etc/coredns/Corefile.base", template);
    let local_ips = format!("{LOCAL_IP},{CLUSTER_IP}");
    let mut command = node.dnsebpf(&[
        "-localip",
        &local_ips,
        "-conf",
        "/etc/Corefile",
        "-upstreamsvc",
        "kube-dns-upstream",
    ]);
    command.env(
        "KUBE_DNS_UPSTREAM_SERVICE_HOST",
        UPSTREAM_SERVICE_IP.to_string(),
    );
    Daemon::spawn(node, command).ready()
}

#[test]
fn dig_gets_kernel_hits_with_its_default_cookie() {
    let rig = Rig::new();
    let pod = rig.pod();
    let daemon = start_as_node_cache(&rig);
    let name = "web.default.svc.cluster.local";
    for options in ["+tcp", "", "+nocookie", "+noedns"] {
        let output = pod.sh(&format!(
            "dig +tries=1 +timeout=10 {options} @{LOCAL_IP} {name}"
        ));
        assert!(
            output.contains(&format!("\t{}\n", mock_address(name)))
                || output.contains(&format!(" {}\n", mock_address(name))),
            "{output}"
        );
        assert!(
            !output.contains("Warning") && !output.contains("bad"),
            "{output}"
        );
    }
    assert_eq!(rig.cluster_dns.count(name), 1);
    assert!(
        daemon.kernel_hits() >= 2,
        "all but the first UDP query are hits"
    );
}

#[test]
fn glibcs_second_walk_of_the_search_list_is_all_kernel_hits() {
    let rig = Rig::new();
    rig.cluster_dns.respond(|request| request.nxdomain(30));
    let pod = rig.pod();
    let daemon = start_as_node_cache(&rig);
    let name = "api.example.test";
    for expected_hits in [0, 8] {
        let output = pod.sh(&format!("getent ahosts {name}"));
        for address in [mock_address(name), mock_address_v6(name)] {
            assert!(output.contains(&address.to_string()), "{output}");
        }
        assert_eq!(daemon.kernel_hits(), expected_hits);
    }
    assert_eq!(rig.upstream.count(name), 2);
}
