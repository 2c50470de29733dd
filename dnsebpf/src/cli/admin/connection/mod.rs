//! The flags that every tool shares. `send` takes a request to the daemons that they choose.

mod send;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use kube::Config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::daemons::{Access, HEADING, Replies, SilentNodes, request_timeout};
use super::from_node::FromNode;
use super::object_names;
use crate::admin::protocol::Request;
use crate::cli::output;
use crate::config::Settings;

const SOME_NODES_SILENT: u8 = 3;
const NODES: &str = "Nodes, with a kubeconfig";

// It owns `--pod` and `--namespace`, which a command reads through the methods of those names. A
// doc comment here would become the commands' help.
#[derive(Debug, clap::Args)]
pub struct Connection {
    /// This pod, and with a kubeconfig its node: [NAMESPACE/]NAME, an address or an interface
    #[arg(long, global = true, value_parser = object_names::pod)]
    pod: Option<String>,
    /// The namespace of --pod, or else of the pods to show [default: all]
    #[arg(short, long, global = true, value_parser = object_names::namespace)]
    namespace: Option<String>,
    /// Accepted as in kubectl, and not needed
    #[arg(
        short = 'A',
        long,
        global = true,
        hide = true,
        conflicts_with = "namespace"
    )]
    all_namespaces: bool,
    /// The daemon's --run-dir, which holds its socket
    #[arg(long, global = true, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,

    /// Ask the daemons of these nodes
    #[arg(long, global = true, help_heading = NODES, value_name = "NAME,NAME",
        value_delimiter = ',', value_parser = object_names::node)]
    node: Vec<String>,
    /// Ask the daemon of every node
    #[arg(long, global = true, help_heading = NODES, conflicts_with = "node")]
    all_nodes: bool,
    /// The most nodes to watch at once
    #[arg(long, global = true, help_heading = NODES, value_name = "N", default_value_t = 500)]
    max_watched: usize,
    /// Where the daemons' pods are [default: kube-system, or else the only namespace with any]
    #[arg(long, global = true, help_heading = NODES, value_name = "NAMESPACE",
        env = "DNSEBPF_DAEMON_NAMESPACE", value_parser = object_names::namespace)]
    daemon_namespace: Option<String>,
    /// Their labels [default: the chart's, and node-cache's]
    #[arg(long, global = true, help_heading = NODES, value_name = "SELECTOR",
        env = "DNSEBPF_DAEMON_SELECTOR")]
    daemon_selector: Option<String>,

    /// The same as --json
    #[arg(short, long, global = true, help_heading = HEADING, value_name = "FORMAT",
        value_parser = ["json"])]
    output: Option<String>,
    /// How long the API server or a daemon may be silent, or 0 for ever [default: 15s; locally 10s]
    #[arg(long, global = true, help_heading = HEADING, value_name = "DURATION",
        value_parser = request_timeout)]
    request_timeout: Option<Duration>,
    #[command(flatten)]
    access: Access,

    /// Absent if the local daemon is meant.
    #[arg(skip)]
    cluster_config: OnceCell<Option<Result<Box<Config>, String>>>,
    #[arg(skip)]
    silent: SilentNodes,
}

impl Connection {
    /// Every reply, with each node's together and in their order. A node that fails is named on
    /// standard error and left out. It is an error only if all of them fail.
    pub fn ask<R: DeserializeOwned>(&self, request: &Request) -> Result<Vec<FromNode<R>>> {
        self.send(request, None)?.all()
    }

    /// For a request whose replies never end. `activity` is announced once the daemons watch.
    pub fn watch<R: DeserializeOwned>(
        &self,
        request: &Request,
        activity: impl Into<String>,
    ) -> Result<Replies<R>> {
        self.send(request, Some(activity.into()))
    }

    /// The pod to filter by, as the daemon looks it up. A bare name by which the node is found is
    /// in the context's namespace, as in kubectl.
    pub fn pod(&self) -> Option<String> {
        match self.cluster_config() {
            Some(Ok(config)) if self.node.is_empty() => {
                self.pod_in(Some(&config.default_namespace))
            }
            _ => self.pod_in(None),
        }
    }

    fn pod_in(&self, default_namespace: Option<&str>) -> Option<String> {
        let pod = self.pod.as_ref()?;
        let is_bare_name = !pod.contains('/') && pod.parse::<IpAddr>().is_err();
        Some(match self.namespace.as_deref().or(default_namespace) {
            Some(namespace) if is_bare_name => format!("{namespace}/{pod}"),
            _ => pod.clone(),
        })
    }

    /// The namespace to filter by. With `--pod` there is none: it has become part of [`Self::pod`].
    pub fn namespace(&self) -> Option<String> {
        self.namespace.clone().filter(|_| self.pod.is_none())
    }

    /// Whether the user chose nodes in a way that can give several, however many there turn out to be.
    pub fn is_for_many_nodes(&self) -> bool {
        let is_every_node = self.node.is_empty() && self.pod.is_none();
        self.node.len() > 1 || is_every_node && self.cluster_config().is_some()
    }

    /// Whether several nodes are asked about a namespace, which most of them may lack.
    pub fn filters_many_nodes(&self) -> bool {
        self.is_for_many_nodes() && self.namespace().is_some()
    }

    /// The nodes that have failed so far, each with its cause.
    pub fn silent_nodes(&self) -> BTreeMap<String, String> {
        self.silent.causes()
    }

    pub fn is_json(&self) -> bool {
        self.json || self.output.is_some()
    }

    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        output::print(self.is_json(), value, text)
    }

    /// What a command that has printed its result exits with. It tells whether every node replied.
    pub fn exit_code(&self) -> ExitCode {
        if self.silent_nodes().is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(SOME_NODES_SILENT)
        }
    }
}
