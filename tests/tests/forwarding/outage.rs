//! With no Corefile, names in use outlast an outage of cluster DNS.

use super::*;

const OUTSIDE: &str = "api.example.test";

const LOOKUP: &str = r#"
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(argv[1], NULL, &hints, &found);
    if (error) return puts(gai_strerror(error)), 0;
    for (; found; found = found->ai_next) {
        char text[64];
        getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
        puts(text);
    }
}
"#;

/// musl gives up at a SERVFAIL or a time-out on its search list, where glibc may go on.
#[test]
fn musl_resolves_the_names_that_it_did_before() {
    let node = Node::new();
    let (cluster_dns, _host) = (node.cluster_dns(), node.upstream());
    let (pod, control) = (node.pod(), node.pod());
    node.write("/run/lookup.c", LOOKUP);
    node.sh("musl-gcc -static -o /run/lookup /run/lookup.c");
    let resolves = |client: &Pod, name: &str, full_name: &str| {
        let output = client.sh(&format!("/run/lookup {name}"));
        output.contains(&mock_address(full_name).to_string())
    };
    cluster_dns.respond(
        |request| match (request.name.as_str(), request.record_type) {
            (WEB | OUTSIDE, RecordType::A) => request.address(1, mock_address(&request.name)),
            (WEB | OUTSIDE, _) => request.nodata(1),
            _ => request.nxdomain(1),
        },
    );
    let service = CLUSTER_IP.to_string();
    let flags = [
        "--cluster-dns",
        &service,
        "--exclude-interface",
        &control.veth,
    ];
    let daemon = node.daemon(&[&["run"], &flags[..]].concat());
    for client in [&pod, &control] {
        assert!(resolves(client, "web", WEB) && resolves(client, OUTSIDE, OUTSIDE));
    }
    let stale_answers = || {
        daemon
            .metrics()
            .count("coredns_cache_served_stale_total", &[])
    };
    assert_eq!(stale_answers(), 0);

    cluster_dns.go_silent();
    // This also lets the answers expire.
    let without_us = control.sh(&format!("timeout 1.1 /run/lookup {OUTSIDE} || echo stuck"));
    assert_eq!(without_us.trim(), "stuck");
    assert!(resolves(&pod, OUTSIDE, OUTSIDE) && resolves(&pod, "web", WEB));
    assert!(stale_answers() >= 8);

    drop(cluster_dns);
    assert!(resolves(&pod, OUTSIDE, OUTSIDE) && resolves(&pod, "web", WEB));
}
