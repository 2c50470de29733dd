//! Prometheus's own engine runs the dashboard and the alerts over a real daemon's metrics.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::assert_succeeds;

fn alerts_file() -> PathBuf {
    chart::directory().join("files/alerts.yaml")
}

struct Scrapes {
    healthy: Metrics,
    /// After a query that the upstream took long to answer.
    slow: Metrics,
    /// With an object too large, the upstream and the API server gone, the Corefile broken, and a
    /// CNI whose policies cannot be read.
    troubled: Metrics,
}

static SCRAPES: LazyLock<Scrapes> = LazyLock::new(|| {
    let node = Node::new();
    let (upstream, pod) = (node.upstream(), node.pod());
    let api = ApiServer::start(
        &node,
        NODE_IP,
        &["--disable-admission-plugins=ServiceAccount"],
    );
    api.apply(&objects::pod("default/app", &[pod.ip]));
    let corefile = format!(". {{\n cache\n prometheus :9253\n forward . {UPSTREAM}\n}}\n");
    let kubeconfig = format!("--kubeconfig={}", api.kubeconfig("admin"));
    let flags = [&kubeconfig, "--node-name", objects::NODE_NAME];
    let daemon = node.daemon_with_corefile(&corefile, &flags);
    let served = |metrics: &Metrics| metrics.count("dnsebpf_pods", &[("verdict", "served")]);
    wait_until("the pod to be served", || served(&daemon.metrics()) == 1);
    for name in ["a.test", "a.test", "nx.test"] {
        pod.ask(LOCAL_IP, name);
    }
    let healthy = daemon.metrics();

    let delay = Duration::from_millis(600);
    upstream.respond(move |request| Action::after(delay, request.default_reply()));
    pod.ask(LOCAL_IP, "slow.test");
    let slow = daemon.metrics();
    // Enough fast replies that the slow one raises no alert from here on.
    upstream.reset();
    for name in (0..30).map(|n| format!("fast{n}.test")) {
        pod.ask(LOCAL_IP, &name);
    }

    let addresses = Vec::from_iter((1..=100).map(|host| format!("10.244.1.{host}")));
    let endpoints = vec![json!({ "addresses": addresses }); 600];
    api.apply(&objects::endpoint_slice(
        "kube-system/kube-dns",
        json!([]),
        &endpoints,
    ));
    wait_until("the object to be left out", || {
        daemon.metrics().sum("dnsebpf_kube_watches_over_limit", &[]) > 0.0
    });
    drop(api);
    node.ip("link add cilium_host type bridge");
    upstream.go_silent();
    node.write("/run/Corefile", ". {\n nonsense\n}\n");
    std::thread::scope(|scope| {
        for name in ["b.test", "c.test", "d.test"] {
            let code = || pod.ask(LOCAL_IP, name).response_code;
            scope.spawn(move || assert_eq!(code(), ResponseCode::ServFail));
        }
    });
    let troubled = wait_for("the metrics to show it all", || {
        let metrics = daemon.metrics();
        let total = |name| metrics.sum(name, &[]);
        let shown = total("dnsebpf_upstream_healthy") == 0.0
            && served(&metrics) == 0
            && total("dnsebpf_impaired") > 0.0
            && metrics.sum("dnsebpf_phase", &[("phase", "serving")]) == 0.0
            && total("dnsebpf_config_source_error") > 0.0
            && total("dnsebpf_kube_watches_failing") > 0.0;
        shown.then_some(metrics)
    });
    Scrapes {
        healthy,
        slow,
        troubled,
    }
});

/// Checks each expression against half an hour in which counters rise by their value each minute.
fn assert_promql(metrics: &Metrics, expectations: Vec<(String, Value)>) {
    let series = |sample: &Sample| {
        let labels = sample
            .labels
            .iter()
            .map(|(name, value)| format!(",{name}={value:?}"));
        let rises = ["_total", "_bucket", "_count", "_sum"]
            .iter()
            .any(|end| sample.name.ends_with(end));
        let step = if rises { sample.value } else { 0.0 };
        json!({
            "series": format!(r#"{}{{job="dnsebpf",instance="node"{}}}"#, sample.name, String::from_iter(labels)),
            "values": format!("{}+{step}x30", sample.value),
        })
    };
    let case = |(expr, samples)| json!({"expr": expr, "eval_time": "30m", "exp_samples": samples});
    let suite = json!({
        "rule_files": [alerts_file()],
        "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(metrics.samples.iter().map(series)),
            "promql_expr_test": Vec::from_iter(expectations.into_iter().map(case)),
        }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, suite.to_string()).unwrap();
    assert_succeeds(
        Command::new(tool("promtool"))
            .args(["test", "rules"])
            .arg(file.path()),
    );
}

fn assert_names_exist(text: &str, metrics: &Metrics) {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric = |word: &&str| {
        ["coredns_", "dnsebpf_", "process_"]
            .iter()
            .any(|p| word.starts_with(p))
    };
    for name in words.filter(is_metric) {
        assert!(
            metrics.samples.iter().any(|sample| sample.name == name),
            "no metric {name}"
        );
    }
}

#[test]
fn every_dashboard_query_gives_numbers_with_the_labels_of_its_legend() {
    let text = fs::read_to_string(workspace_dir().join("deploy/grafana/dnsebpf.json")).unwrap();
    let metrics = &SCRAPES.healthy;
    assert_names_exist(&text, metrics);

    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let expectation = |target: &Value| {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "5m");
        let query = query.replace("$job", "dnsebpf").replace("$instance", ".*");
        let legend = target["legendFormat"].as_str().unwrap().strip_prefix("{{");
        let label = legend.map(|rest| rest.trim_end_matches('}'));
        let labelled = label.map_or(String::new(), |label| {
            format!("unless on ({label}) vector(1)")
        });
        (
            format!("group(({query}) >= 0 {labelled})"),
            json!([{"labels": "{}", "value": 1}]),
        )
    };
    let expectations: Vec<_> = targets.map(expectation).collect();
    assert!(expectations.len() > 20);
    assert_promql(metrics, expectations);
}

fn assert_firing(metrics: &Metrics, names: &[&str]) {
    let sample = |name| json!({"labels": format!(r#"{{alertname="{name}"}}"#), "value": 1});
    let firing = r#"group by (alertname) (ALERTS{alertstate="firing"})"#;
    assert_promql(
        metrics,
        vec![(firing.into(), names.iter().map(sample).collect())],
    );
}

#[test]
fn alerts_are_valid_and_quiet_on_a_healthy_node() {
    assert_succeeds(
        Command::new(tool("promtool"))
            .args(["check", "rules"])
            .arg(alerts_file()),
    );
    let metrics = &SCRAPES.healthy;
    assert_names_exist(&fs::read_to_string(alerts_file()).unwrap(), metrics);
    assert_firing(metrics, &[]);
}

#[test]
fn alerts_fire_on_a_node_whose_upstream_is_slow() {
    assert_firing(
        &SCRAPES.slow,
        &["DnsebpfSlowQueries", "DnsebpfSlowUpstream"],
    );
}

#[test]
fn a_node_whose_pods_are_not_chosen_raises_no_alert() {
    let mut metrics = SCRAPES.healthy.clone();
    let samples = metrics.samples.iter_mut();
    for sample in samples.filter(|it| it.name == "dnsebpf_pods") {
        let is_by_choice = ["not_selected", "opted_out"].contains(&&*sample.labels["reason"]);
        sample.value = f64::from(is_by_choice);
    }
    assert_firing(&metrics, &[]);
}

#[test]
fn alerts_fire_on_a_troubled_node() {
    let alerts = [
        "DnsebpfApiObjectsOverLimit",
        "DnsebpfApiUnreachable",
        "DnsebpfConfigError",
        "DnsebpfFailingQueries",
        "DnsebpfImpaired",
        "DnsebpfNotServing",
        "DnsebpfServesNoPod",
        "DnsebpfUpstreamDown",
    ];
    assert_firing(&SCRAPES.troubled, &alerts);
}
