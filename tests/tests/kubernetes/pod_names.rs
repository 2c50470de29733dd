//! Pods' names in `failures`, `top`, `trace`, the query log and refusals.

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::cluster::*;

const LOG: &str = "log . \"{name} from {pod} in {/kubernetes/client-namespace}\"";

#[test]
fn tools_and_logs_name_the_pod_even_before_it_is_known_and_after_it_has_gone() {
    let cluster = Cluster::new();
    let (api, node) = (&cluster.api, &cluster.node);
    cluster.upstream.respond(|request| match &request.name {
        name if name.ends_with("flood.test") => Action::Silence,
        name if name.starts_with("down") => request.empty(ResponseCode::ServFail).into(),
        name if name.starts_with("bad") => request.empty(ResponseCode::Refused).into(),
        _ => request.default_reply().into(),
    });
    api.apply(&namespace("shop"));
    api.apply(&namespace("batch"));
    let (web, job) = (node.pod(), cluster.pod("batch/job", json!({})));
    let corefile = format!(
        "cluster.local {{\nbind {LOCAL_IP}\nlog\nforward . {CLUSTER_DNS}:{ENDPOINT_PORT}\n}}\n\
         . {{\nbind {LOCAL_IP}\nprometheus :9253\ncache 30\n{LOG}\nforward . {UPSTREAM}\n}}\n"
    );
    node.write("/run/Corefile", corefile);
    // With little memory, a flood fills its share without making the daemon short of CPU.
    let flags = "--corefile /run/Corefile --network-policy ignore --log-format json \
                 --memory-limit 24Mi";
    let daemon = cluster.daemon(&Vec::from_iter(flags.split(' ')));
    let command = |line: &str| node.dnsebpf(&Vec::from_iter(line.split(' ')));
    let failures = |options: &str| {
        let output = command(&format!("failures --json {options}"))
            .output()
            .unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let groups = report["failures"].as_array().into_iter().flatten();
        Value::from_iter(groups.map(|it| json!([it["pod"], it["name"]])))
    };

    web.ask(LOCAL_IP, "bad.early.test");
    daemon.wait_for_log("bad.early.test. from - in -");
    api.apply(&pod("shop/web", &[web.ip, web.ip_v6]));
    let of_web = json!([["shop/web", "bad.early.test."]]);
    wait_within(APPLIES, "its name", || failures("-n shop") == of_web);

    let [trace, top] = ["trace -n shop --count 2", "top -n shop --interval 100ms"].map(|line| {
        let process = Process::spawn(command(line));
        process.wait_for_log("Ctrl-C stops");
        process
    });
    job.ask(LOCAL_IP, "bad.job.test");
    web.ask(LOCAL_IP, "good.test");
    web.ask(LOCAL_IP, "good.test");
    assert!(trace.wait().success());
    top.wait_for_log("good.test.");
    for log in [trace.log(), top.log()] {
        assert!(log.contains("shop/web") && !log.contains("job"), "{log}");
    }
    drop(top);
    wait_until("the miss and the kernel hit in the log", || {
        let line = r#""message":"good.test. from shop/web in shop","pod":"shop/web""#;
        daemon.log().matches(line).count() == 2
    });

    web.ask(LOCAL_IP, "default-format.cluster.local");
    let line = daemon.wait_for_log("A IN default-format.cluster.local.");
    assert!(line.contains("s pod=shop/web\""), "{line}");

    let hits = daemon.kernel_hits();
    (0..5).for_each(|_| drop(job.ask(LOCAL_IP, "down.test")));
    assert!(daemon.kernel_hits() > hits);
    wait_until("the cached failures in the namespace's series", || {
        let labels = [("namespace", "batch"), ("kind", "failed")];
        daemon
            .metrics()
            .count("dnsebpf_namespace_failures_total", &labels)
            == 5
    });

    let flood = Load::start(&job, LOCAL_IP, 400, |n| format!("r{n}.flood.test"));
    daemon.wait_for_log("batch/job has more than its share");
    drop(flood);
    let labels = [
        ("client_namespace", "batch"),
        ("client_pod", "job"),
        ("interface", &job.veth),
    ];
    assert!(
        daemon
            .metrics()
            .count("dnsebpf_client_refused_queries_total", &labels)
            > 0
    );

    api.delete(&pod("shop/web", &[web.ip]));
    drop(web);
    wait_within(APPLIES, "the namespace to leave the node", || {
        let output = command("trace -n shop --duration 1ms").output().unwrap();
        String::from_utf8_lossy(&output.stderr).contains("no pod in the namespace `shop`")
    });
    for options in ["-n shop", "--pod shop/web", "--pod web"] {
        assert_eq!(failures(options), of_web, "{options}");
    }
}
