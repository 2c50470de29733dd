//! Metric names, types and labels, as a live daemon shows them.

use std::path::Path;

use dnsebpf_tests::*;

use crate::compare::*;
use crate::corefile::{self, LOCAL_NAMES};

/// The labels whose values dashboards and alerts match on, and that do not depend on timing.
const FIXED_LABELS: [&str; 9] = [
    "errortype",
    "family",
    "le",
    "outcome",
    "phase",
    "plugin",
    "proto",
    "server",
    "zone",
];

#[test]
fn names_types_and_labels_are_kept() {
    assert_kept_since_every_release("the metrics", |program| {
        let page = page_after_traffic(program);
        let types = page.text.lines().filter_map(|line| {
            let (name, kind) = line.strip_prefix("# TYPE ")?.split_once(' ')?;
            Some(format!("{name} is a {kind}"))
        });
        let mut facts: Facts = types.collect();
        for Sample { name, labels, .. } in &page.samples {
            facts.insert(format!("{name} has samples"));
            for (label, value) in labels {
                facts.insert(format!("{name} has the label {label}"));
                if FIXED_LABELS.contains(&label.as_str()) {
                    facts.insert(format!("{name} has {label}={value}"));
                }
            }
        }
        facts
    });
}

/// A series with labels appears only once it has counted something, so this provokes many events.
fn page_after_traffic(program: &Path) -> Metrics {
    let rig = Rig::new();
    let pod = rig.pod();
    corefile::write_with_many_directives(&rig);
    // Nothing listens at this address, but naming an API makes the daemon count its watches.
    let kubeconfig = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{GATEWAY}:6443'}}}}]"
    );
    let kubeconfig = rig.write("/run/kubeconfig", kubeconfig);
    let daemon = rig.start_binary(
        program,
        &["--kubeconfig", kubeconfig, "--network-policy=ignore"],
    );

    let others = [
        "web.default.svc.cluster.local",
        "www.example.test",
        "nx.example.test",
        "999.template.test",
        "a.bad-template.test",
        "a.dead.test",
    ];
    for name in LOCAL_NAMES.map(|(name, _)| name).iter().chain(&others) {
        for transport in [Transport::Udp, Transport::Udp, Transport::Tcp] {
            pod.exchange(transport, LOCAL_IP, &query(name, RecordType::A));
        }
    }
    let mut with_do_bit = with_edns(query("signed.test", RecordType::A), 1232);
    with_do_bit.edns.as_mut().unwrap().set_dnssec_ok(true);
    pod.exchange(Transport::Udp, CLUSTER_IP_V6, &with_do_bit);

    rig.write(Rig::COREFILE, ". {\ncahce\n");
    daemon.signal(Signal::SIGUSR1);
    let await_count = |name: &str| wait_until(name, || daemon.metrics().count(name, &[]) > 0);
    await_count("coredns_reload_failed_total");
    await_count("dnsebpf_kube_watches_failing");
    await_count("coredns_proxy_healthcheck_failures_total");

    // With the upstream silent, the pod's queries pile up until some are refused.
    rig.upstream.go_silent();
    let flood = Load::start(&pod, LOCAL_IP, 3000, |n| format!("{n}.corp.test"));
    await_count("dnsebpf_client_refused_queries_total");
    drop(flood);
    daemon.metrics()
}
