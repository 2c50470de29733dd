//! Runs `kubectl dnsebpf`, and reads what it prints.

use std::process::Command;

use dnsebpf_tests::cluster::Cluster;
use dnsebpf_tests::*;
use serde_json::Value;

/// For a busy machine. A node that fails does so at once.
const PATIENT: &str = "--request-timeout=60";

/// kubectl with the plugin on its path. It runs on the first node, whose socket it never uses.
pub struct Laptop<'a> {
    pub cluster: &'a Cluster,
}

impl<'a> Laptop<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let link = format!("ln -s {} /run/plugins/kubectl-dnsebpf", binary().display());
        cluster.sh(&format!("mkdir /run/plugins; {link}"));
        Self { cluster }
    }

    pub fn command(&self, words: &str) -> Command {
        let mut kubectl = self.cluster.command(tool("kubectl"));
        kubectl.env("PATH", "/run/plugins");
        kubectl.env("KUBECONFIG", self.cluster.api().kubeconfig("admin"));
        kubectl.arg("dnsebpf").args(words.split_whitespace());
        kubectl.args((!words.contains("--request-timeout")).then_some(PATIENT));
        kubectl
    }

    pub fn try_run(&self, words: &str) -> Outcome {
        Outcome::of(self.command(words))
    }

    #[track_caller]
    pub fn run(&self, words: &str, code: i32) -> Outcome {
        let outcome = self.try_run(words);
        assert_eq!(outcome.code, code, "{words}\n{}", outcome.text);
        outcome
    }

    #[track_caller]
    pub fn watch(&self, words: &str) -> Process {
        let process = Process::spawn(self.command(words));
        process.wait_for_log("Ctrl-C stops");
        process
    }
}

pub struct Outcome {
    pub code: i32,
    /// Standard error, then standard output.
    pub text: String,
}

impl Outcome {
    pub fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        eprintln!("$ {:?}\n{text}", Vec::from_iter(command.get_args()));
        let code = output.status.code().unwrap();
        Self { code, text }
    }

    #[track_caller]
    pub fn has(&self, cells: &[&str]) -> &Self {
        let has_all = |line: &str| cells.iter().all(|cell| line.contains(cell));
        assert!(self.text.lines().any(has_all), "no line has {cells:?}");
        self
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.text)
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    (text
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok()))
    .collect()
}

pub fn field(objects: &[Value], name: &str) -> Vec<String> {
    let text = |object: &Value| object[name].as_str().unwrap_or_default().to_owned();
    objects.iter().map(text).collect()
}
