//! The flags that every tool shares, and the way from them to the daemons.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::daemons::{
    Access, Exec, HEADING, Replies, Search, Sessions, SilentNodes, client, local, node_of_pod,
    only_node_since, request_timeout,
};
use super::from_node::FromNode;
use super::object_names;
use crate::admin::protocol::Request;
use crate::admin::protocol::status::StatusReply;
use crate::admin::socket_path;
use crate::cli::{output, plugin};
use crate::config::Settings;
use crate::kube::runtime;

const LOCAL_TIMEOUT: Duration = Duration::from_secs(10);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(15);
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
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

    fn cluster_config(&self) -> Option<&Result<Box<Config>, String>> {
        let load = || (self.access.config().map(Box::new)).map_err(|error| format!("{error:#}"));
        (self
            .cluster_config
            .get_or_init(|| self.is_for_cluster().then(load)))
        .as_ref()
    }

    fn is_for_cluster(&self) -> bool {
        let has_nodes = self.all_nodes || !self.node.is_empty();
        if has_nodes || self.access.has_flags() || plugin::is_running_as_one() {
            return true;
        }
        // With a kubeconfig, `--pod` leads to the cluster unless it may mean this node's own pod.
        let Some(pod) = self.pod_in(None).filter(|_| self.access.has_kubeconfig()) else {
            return false;
        };
        match self.local_daemon_knows(&pod) {
            Ok(is_known) => !is_known && pod.contains('/'),
            Err(_) => true,
        }
    }

    fn local_daemon_knows(&self, pod: &str) -> Result<bool> {
        let sessions = self.local_session(&Request::Status)?;
        let replies = Replies::<StatusReply>::new(sessions, SilentNodes::default(), None).all()?;
        let mut interfaces = replies
            .iter()
            .flat_map(|it| &it.value.status.base.interfaces);
        Ok(interfaces.any(|interface| {
            let name = interface.pod.as_deref().unwrap_or_default();
            [
                name,
                name.rsplit('/').next().unwrap_or(name),
                &interface.name,
            ]
            .contains(&pod)
                || pod
                    .parse()
                    .is_ok_and(|ip| interface.addresses.contains(&ip))
        }))
    }

    /// Refuses flags that would make `request` reach more, or less, than they say.
    fn check_scope(&self, request: &Request) -> Result<()> {
        ensure!(
            self.namespace().is_none() || !matches!(request, Request::CacheFlush(_)),
            "all namespaces share the cache, so a flush cannot keep to one: drop --namespace"
        );
        if self.pod.is_some() {
            ensure!(
                !self.all_nodes || matches!(request, Request::Failures(_)),
                "--pod chooses that pod's node: give either it or --all-nodes"
            );
            ensure!(
                self.node.is_empty() || request.names_a_pod(),
                "for this command --pod only chooses a node: give either it or --node"
            );
        }
        Ok(())
    }

    /// kubectl's users give `-n` out of habit, so a command that only reads goes on without it.
    fn warn_of_unused_namespace(&self, request: &Request) {
        let is_for_whole_node = matches!(
            request,
            Request::Status | Request::Config | Request::CacheList(_)
        );
        if is_for_whole_node && self.namespace().is_some() {
            output::note(
                "warning: this command shows whole nodes, so --namespace has no effect without \
                 --pod. To say where the daemons' pods are, use --daemon-namespace",
            );
        }
    }

    fn send<R: DeserializeOwned>(
        &self,
        request: &Request,
        activity: Option<String>,
    ) -> Result<Replies<R>> {
        self.check_scope(request)?;
        self.warn_of_unused_namespace(request);
        let pod = self.pod();
        if let (Some(pod), Some(namespace)) = (&pod, &self.namespace) {
            let is_elsewhere = pod.split_once('/').is_some_and(|(own, _)| own != namespace);
            ensure!(
                !is_elsewhere,
                "the pod `{pod}` is not in the namespace `{namespace}`"
            );
        }
        let sessions = match self.cluster_config() {
            Some(Ok(config)) => self.cluster_sessions(config, request, activity.is_some())?,
            Some(Err(message)) => bail!("{message}"),
            None => {
                if let Some(pod) = pod.filter(|_| !request.names_a_pod()) {
                    ensure!(
                        self.local_daemon_knows(&pod)?,
                        "this node has no pod `{pod}`"
                    );
                }
                self.local_session(request)?
            }
        };
        Ok(Replies::new(sessions, self.silent.clone(), activity))
    }

    fn timeout(&self, default: Duration) -> Duration {
        match self.request_timeout.unwrap_or(default) {
            Duration::ZERO => NO_TIMEOUT,
            timeout => timeout.min(NO_TIMEOUT),
        }
    }

    fn local_session(&self, request: &Request) -> Result<Sessions> {
        let (socket, line) = (socket_path(&self.run_dir), request.to_line()?);
        ensure!(
            self.run_dir.exists() || !self.access.has_kubeconfig(),
            "there is no {}: is the daemon running here? To ask a cluster's, choose --node, \
             --all-nodes or --pod",
            socket.display()
        );
        let mut sessions = Sessions::new(runtime()?, self.timeout(LOCAL_TIMEOUT));
        sessions.start(None, |session| local(session, socket, line));
        Ok(sessions)
    }

    fn cluster_sessions(
        &self,
        config: &Config,
        request: &Request,
        watches: bool,
    ) -> Result<Sessions> {
        let has_chosen = self.all_nodes || !self.node.is_empty() || self.pod.is_some();
        ensure!(
            has_chosen || !matches!(request, Request::CacheFlush(_)),
            "choose where to flush: --node, --all-nodes or --pod"
        );
        let (runtime, timeout) = (runtime()?, self.timeout(CLUSTER_TIMEOUT));
        let client = runtime.block_on(client(config.clone()));
        let client = client.context("cannot use the kubeconfig")?;
        let search = Search {
            client: &client,
            timeout,
            namespace: self.daemon_namespace.as_deref(),
            selector: self.daemon_selector.as_deref(),
        };
        let pod = self
            .pod()
            .filter(|_| self.node.is_empty() && !self.all_nodes);
        let nodes = match (pod, request) {
            // A pod that has gone, or has moved, is still in the history of the node that it was on.
            (Some(pod), Request::Failures(request)) => {
                Vec::from_iter(runtime.block_on(only_node_since(&search, &pod, request.since))?)
            }
            (Some(pod), _) => vec![runtime.block_on(node_of_pod(&search, &pod))?],
            (None, _) => self.node.clone(),
        };
        if let Some(namespace) = self.namespace().filter(|_| watches) {
            runtime.block_on(search.ensure_has_pods(&namespace))?;
        }
        let daemons = runtime.block_on(search.daemons(&nodes))?;
        let running = daemons.values().flatten().count();
        ensure!(
            !watches || running <= self.max_watched,
            "watching {running} nodes would hold as many connections to the API server: \
             choose some with --node, or raise --max-watched"
        );

        let is_given = self.run_dir != Path::new(Settings::RUN_DIR);
        let run_dir = is_given.then(|| self.run_dir.display().to_string());
        let exec = Arc::new(Exec::new(client, request, run_dir)?);
        let mut sessions = Sessions::new(runtime, timeout);
        if watches {
            sessions.end_on_signals();
        }
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (node, pods) in daemons {
            let exec = Arc::clone(&exec);
            match pods {
                Ok(pods) => sessions.start(Some(node), async move |it| exec.ask(it, pods).await),
                Err(cause) => by_cause.entry(cause).or_default().push(node),
            }
        }
        for (cause, nodes) in by_cause {
            self.silent.add(&nodes, &cause);
        }
        Ok(sessions)
    }
}
