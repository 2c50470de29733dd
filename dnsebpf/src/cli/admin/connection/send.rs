//! Chooses the daemons that the flags mean, and starts a session with each.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Config;
use serde::de::DeserializeOwned;

use super::Connection;
use crate::admin::protocol::Request;
use crate::admin::protocol::status::StatusReply;
use crate::admin::socket_path;
use crate::cli::admin::daemons::{
    Exec, Replies, Search, Sessions, SilentNodes, client, local, node_of_pod, only_node_since,
};
use crate::cli::{output, plugin};
use crate::config::Settings;
use crate::kube::runtime;
use crate::observe::directory::{Identity, PodName};

const LOCAL_TIMEOUT: Duration = Duration::from_secs(10);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(15);
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

impl Connection {
    pub(super) fn cluster_config(&self) -> Option<&Result<Box<Config>, String>> {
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
            let identity = Identity {
                pod: interface.pod.as_deref().map(PodName::new),
                interface: Some(interface.name.clone()),
                addresses: interface.addresses.clone(),
            };
            identity.is_called(pod)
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

    pub(super) fn send<R: DeserializeOwned>(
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
