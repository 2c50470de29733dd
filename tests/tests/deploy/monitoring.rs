//! Prometheus's own engine runs the dashboard and the alerts over a real daemon's metrics.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::assert_succeeds;

fn alerts_file() -> PathBuf {
    chart::directory().join("files/alerts.yaml")
}

/// A daemon that has answered misses and hits. `trouble` is then done to it.
fn scrape(trouble: impl FnOnce(&Node, &Pod, &MockDns, &Daemon)) -> Metrics {
    let node = Node::new();
    let (upstream, pod) = (node.upstream(), node.pod());
    let corefile = format!(". {{\n cache\n prometheus :9253\n forward . {UPSTREAM}\n}}\n");
    let daemon = node.daemon_with_corefile(&corefile, &[]);
    for name in ["a.test", "a.test", "nx.test"] {
        pod.ask(LOCAL_IP, name);
    }
    trouble(&node, &pod, &upstream, &daemon);
    daemon.metrics()
}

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
    let metrics = scrape(|_, _, _, _| {});
    assert_names_exist(&text, &metrics);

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
    assert_promql(&metrics, expectations);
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
    let metrics = scrape(|_, _, _, _| {});
    assert_names_exist(&fs::read_to_string(alerts_file()).unwrap(), &metrics);
    assert_firing(&metrics, &[]);
}

#[test]
fn alerts_fire_on_a_dead_upstream_and_a_broken_corefile() {
    let metrics = scrape(|node, pod, upstream, daemon| {
        upstream.go_silent();
        node.write("/run/Corefile", ". {\n nonsense\n}\n");
        assert_eq!(
            pod.ask(LOCAL_IP, "b.test").response_code,
            ResponseCode::ServFail
        );
        wait_until("the metrics to show both", || {
            let metrics = daemon.metrics();
            metrics.sum("dnsebpf_upstream_healthy", &[]) == 0.0
                && metrics.sum("dnsebpf_config_source_error", &[]) == 1.0
        });
    });
    assert_firing(
        &metrics,
        &[
            "DnsebpfConfigError",
            "DnsebpfFailingQueries",
            "DnsebpfUpstreamDown",
        ],
    );
}
