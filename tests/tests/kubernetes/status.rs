//! What `dnsebpf status` prints on a node.

use dnsebpf_tests::Node;
use serde_json::Value;

pub fn text(node: &Node) -> String {
    output(node, &["status"])
}

#[track_caller]
pub fn json(node: &Node) -> Value {
    try_json(node).expect("the daemon's status")
}

/// `None` until the daemon listens.
pub fn try_json(node: &Node) -> Option<Value> {
    serde_json::from_str(&output(node, &["status", "--json"])).ok()
}

#[track_caller]
pub fn problem(node: &Node, kind: &str) -> Option<Value> {
    let status = json(node);
    let mut problems = status["problems"].as_array().unwrap().iter();
    problems.find(|problem| problem["kind"] == kind).cloned()
}

fn output(node: &Node, args: &[&str]) -> String {
    String::from_utf8(node.dnsebpf(args).output().unwrap().stdout).unwrap()
}
