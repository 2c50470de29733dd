//! Finds the daemons' pods, and the node of any other pod.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

use crate::admin::protocol::failures::Since;
use crate::cli::output;

const PROGRAM: &str = "dnsebpf";
const USUAL_NAMESPACE: &str = "kube-system";
/// The chart's pods, and node-cache's where only the image was changed.
const SELECTORS: [&str; 2] = ["app.kubernetes.io/name=dnsebpf", "k8s-app=node-local-dns"];
/// dnsebpf runs on no others, so they are not missed.
const LINUX_NODES: &str = "kubernetes.io/os!=windows";
const PAGE: u32 = 500;

#[derive(Clone, Debug)]
pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    pub container: String,
    pub program: String,
    /// From its arguments.
    pub run_dir: Option<String>,
    /// Why nothing can be run in it.
    pub obstacle: Option<String>,
    is_terminating: bool,
    created: Option<Time>,
}

/// For each node its running pods, the best first, or why it has none.
pub type Daemons = BTreeMap<String, Result<Vec<DaemonPod>, String>>;

pub struct Search<'a> {
    pub client: &'a Client,
    pub timeout: Duration,
    pub namespace: Option<&'a str>,
    pub selector: Option<&'a str>,
}

impl Search<'_> {
    /// The daemons of `nodes`, or of every node if there are none.
    pub async fn daemons(&self, nodes: &[String]) -> Result<Daemons> {
        let mut pods = self.daemon_pods(nodes).await?;
        let mut wanted = BTreeSet::from_iter(nodes.iter().cloned());
        if nodes.is_empty() {
            ensure!(
                !pods.is_empty(),
                "found no dnsebpf pod in {}: see --daemon-namespace and --daemon-selector",
                self.namespace.unwrap_or(USUAL_NAMESPACE)
            );
            wanted.extend(pods.keys().cloned());
            match self.all_nodes().await {
                Ok(names) => wanted.extend(names),
                Err(error) => output::note(format_args!(
                    "warning: nodes with no dnsebpf pod go unnoticed: {error:#}"
                )),
            }
        }
        let mut daemons = Daemons::new();
        for node in wanted {
            let found = match pods.remove(&node) {
                Some(pods) => running(pods),
                None if nodes.contains(&node) && self.is_unknown(&node).await => {
                    bail!("there is no node `{node}`")
                }
                None => Err("no dnsebpf pod is there".to_owned()),
            };
            daemons.insert(node, found);
        }
        Ok(daemons)
    }

    async fn daemon_pods(&self, nodes: &[String]) -> Result<BTreeMap<String, Vec<DaemonPod>>> {
        let namespace = self.namespace.unwrap_or(USUAL_NAMESPACE);
        let api = Api::namespaced(self.client.clone(), namespace);
        let usual = self.pods_by_node(&api, nodes).await;
        let usual = usual.with_context(|| format!("cannot list the pods in {namespace}"));
        if self.namespace.is_some() || usual.as_ref().is_ok_and(|pods| !pods.is_empty()) {
            return usual;
        }
        if usual.as_ref().is_err_and(|error| !error.is::<Refusal>()) {
            return usual;
        }
        // Anyone can give a pod our labels, so no other namespace counts if the usual one has such
        // pods on any node, and we never choose between two others.
        let everywhere = Api::all(self.client.clone());
        let Ok(found) = self.pods_by_node(&everywhere, &[]).await else {
            return usual;
        };
        let namespaces = found.values().flatten().map(|pod| pod.namespace.as_str());
        match Vec::from_iter(BTreeSet::from_iter(namespaces))[..] {
            [] => usual,
            ref namespaces if namespaces.contains(&USUAL_NAMESPACE) => usual,
            [only] => {
                output::note(format_args!("Using the dnsebpf pods in {only}."));
                Ok(found)
            }
            ref several => bail!(
                "there are dnsebpf pods in {}: choose with --daemon-namespace",
                several.join(" and ")
            ),
        }
    }

    async fn pods_by_node(
        &self,
        api: &Api<Pod>,
        nodes: &[String],
    ) -> Result<BTreeMap<String, Vec<DaemonPod>>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for selector in self.selector.map_or(SELECTORS.to_vec(), |own| vec![own]) {
            let mut parameters = ListParams::default().labels(selector);
            if let [node] = nodes {
                parameters = parameters.fields(&format!("spec.nodeName={node}"));
            }
            let mut found = self.list(api, parameters, daemon_pod).await?;
            // Both pods of a rollout reach the one socket, and the newer has the newer program.
            found.sort_by(|(_, a), (_, b)| {
                (a.is_terminating, &b.created).cmp(&(b.is_terminating, &a.created))
            });
            for (node, pod) in found {
                by_node.entry(node).or_default().push(pod);
            }
        }
        Ok(by_node)
    }

    fn nodes(&self) -> Api<PartialObjectMeta<Node>> {
        Api::all(self.client.clone())
    }

    async fn all_nodes(&self) -> Result<Vec<String>> {
        let linux = ListParams::default().labels(LINUX_NODES);
        (self.list(&self.nodes(), linux, |node| node.metadata.name)).await
    }

    async fn is_unknown(&self, node: &str) -> bool {
        let named = ListParams::default().fields(&format!("metadata.name={node}"));
        let found = self.list(&self.nodes(), named, |_| Some(())).await;
        found.is_ok_and(|found| found.is_empty())
    }

    /// It passes if we may not look.
    pub async fn ensure_has_pods(&self, namespace: &str) -> Result<()> {
        let api = Api::<PartialObjectMeta<Pod>>::namespaced(self.client.clone(), namespace);
        let found = call(self.timeout, api.list(&ListParams::default().limit(1))).await;
        ensure!(
            !found.is_ok_and(|page| page.items.is_empty()),
            "there is no pod in the namespace `{namespace}`"
        );
        Ok(())
    }

    /// Reads in pages, and keeps only what `keep` makes of each object.
    async fn list<K: Clone + Debug + DeserializeOwned, T>(
        &self,
        api: &Api<K>,
        parameters: ListParams,
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut parameters, mut kept) = (parameters.limit(PAGE), Vec::new());
        loop {
            let page = call(self.timeout, api.list(&parameters)).await?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}

/// The node of `pod`, which is `NAMESPACE/NAME` or an address.
pub async fn node_of_pod(search: &Search<'_>, pod: &str) -> Result<String> {
    let found = find_pod(search, pod).await?;
    let found = found.with_context(|| format!("there is no pod `{pod}`"))?;
    (found.spec.and_then(|spec| spec.node_name))
        .with_context(|| format!("the pod `{pod}` is not on a node yet"))
}

/// The node of `pod`, unless it has none or may have had another since then.
pub async fn only_node_since(
    search: &Search<'_>,
    pod: &str,
    since: Since,
) -> Result<Option<String>> {
    let since = match since {
        Since::Ago(duration) => UNIX_EPOCH.elapsed()?.saturating_sub(duration).as_secs_f64(),
        Since::Time(seconds) => seconds,
    };
    let found = find_pod(search, pod).await?;
    let settled = found.filter(|pod| !may_have_moved(pod, since));
    Ok(settled.and_then(|pod| pod.spec?.node_name))
}

/// Whether an earlier pod may have had its name after `since`, as a StatefulSet's may.
fn may_have_moved(pod: &Pod, since: f64) -> bool {
    let mut owners = pod.owner_references().iter();
    let has_random_name = owners.any(|it| ["ReplicaSet", "DaemonSet", "Job"].contains(&&*it.kind));
    let created = pod.creation_timestamp();
    !has_random_name && created.is_none_or(|time| time.0.as_second() as f64 >= since.floor())
}

async fn find_pod(search: &Search<'_>, pod: &str) -> Result<Option<Pod>> {
    let (client, unreadable) = (search.client.clone(), || {
        format!("cannot look up the pod `{pod}`")
    });
    let found = if let Some((namespace, name)) = pod.split_once('/') {
        let api = Api::<Pod>::namespaced(client, namespace);
        call(search.timeout, api.get_opt(name))
            .await
            .with_context(unreadable)?
    } else {
        let address: IpAddr = pod.parse()?;
        let fields = format!("status.podIP={address},status.phase=Running");
        let parameters = ListParams::default().fields(&fields);
        let found = search
            .list(&Api::<Pod>::all(client), parameters, Some)
            .await;
        found.with_context(unreadable)?.pop()
    };
    Ok(found)
}

/// The API server's own words, as opposed to a failure to reach it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// One request to the API server, with its error in a user's terms.
pub async fn call<T>(
    timeout: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Refusal(status.message).into()),
        Ok(Err(error)) => {
            let error = anyhow!(error);
            bail!(
                "the request to the API server failed: {}",
                error.root_cause()
            )
        }
        Err(_) => bail!("no reply came through the API server within {timeout:?}"),
    }
}

fn running(pods: Vec<DaemonPod>) -> Result<Vec<DaemonPod>, String> {
    let (running, others): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|it| it.obstacle.is_none());
    let reason = |pod: DaemonPod| {
        Some(format!(
            "the pod {} is not running: {}",
            pod.name, pod.obstacle?
        ))
    };
    match others.into_iter().find_map(reason) {
        Some(reason) if running.is_empty() => Err(reason),
        _ => Ok(running),
    }
}

/// With its node, if it has one.
fn daemon_pod(pod: Pod) -> Option<(String, DaemonPod)> {
    let spec = pod.spec.as_ref()?;
    let container = spec.containers.iter().min_by_key(|container| {
        let image = container.image.as_deref().unwrap_or_default();
        let name = container.name.as_str();
        (
            name != PROGRAM,
            name != "node-cache",
            !image.contains(PROGRAM),
        )
    })?;
    let command = container.command.iter().flatten().next();
    let program = command.filter(|path| path.ends_with(&format!("/{PROGRAM}")));
    let daemon = DaemonPod {
        namespace: pod.namespace()?,
        name: pod.name_any(),
        container: container.name.clone(),
        program: program.map_or(PROGRAM, String::as_str).to_owned(),
        run_dir: run_dir(container),
        obstacle: obstacle(&pod, &container.name),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        created: pod.creation_timestamp(),
    };
    Some((spec.node_name.clone()?, daemon))
}

fn obstacle(pod: &Pod, container: &str) -> Option<String> {
    let status = pod.status.clone().unwrap_or_default();
    let mut containers = status.container_statuses.into_iter().flatten();
    let state = containers
        .find(|it| it.name == container)
        .and_then(|it| it.state);
    let Some(state) = state else {
        return status
            .reason
            .or(status.phase)
            .filter(|phase| phase != "Running");
    };
    let waiting = state.waiting.and_then(|waiting| waiting.reason);
    let reason = waiting.or(state.terminated.and_then(|terminated| terminated.reason));
    (state.running.is_none()).then(|| reason.unwrap_or("no reason is given".to_owned()))
}

/// The last `--run-dir`, with `$(VARIABLE)` replaced as kubelet replaces it.
fn run_dir(container: &Container) -> Option<String> {
    let mut words = container.command.iter().chain(&container.args).flatten();
    let mut found = None;
    while let Some(word) = words.next() {
        match word.trim_start_matches('-').strip_prefix("run-dir") {
            Some("") => found = words.next().cloned(),
            Some(rest) if rest.starts_with('=') => found = Some(rest[1..].to_owned()),
            _ => {}
        }
    }
    let variables = container.env.iter().flatten();
    Some(
        variables.fold(found?, |text, variable| match &variable.value {
            Some(value) => text.replace(&format!("$({})", variable.name), value),
            None => text,
        }),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(containers: Value, status: Value) -> DaemonPod {
        let pod = json!({
            "metadata": {"name": "p", "namespace": "n"},
            "spec": {"nodeName": "a", "containers": containers},
            "status": status,
        });
        daemon_pod(serde_json::from_value(pod).unwrap()).unwrap().1
    }

    #[test]
    fn the_container_and_its_run_dir_are_found_beside_a_sidecar() {
        let containers = json!([
            {"name": "sidecar", "args": ["--run-dir=/other"]},
            {
                "name": "cache", "image": "corp.test/dnsebpf:1", "command": ["/bin/dnsebpf"],
                "args": ["run", "--run-dir=/a", "--run-dir", "$(BASE)/b"],
                "env": [{"name": "BASE", "value": "/run"}],
            },
        ]);
        let pod = read(containers, json!({"phase": "Running"}));
        assert_eq!((&*pod.container, &*pod.program), ("cache", "/bin/dnsebpf"));
        assert_eq!(
            (pod.run_dir.as_deref(), pod.obstacle),
            (Some("/run/b"), None)
        );
    }

    #[test]
    fn a_container_that_does_not_run_is_the_cause_only_if_no_other_runs() {
        let with = |state: Value| {
            let status = json!({"name": PROGRAM, "state": state});
            read(
                json!([{"name": PROGRAM}]),
                json!({"containerStatuses": [status]}),
            )
        };
        let crashed = with(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
        let both = vec![crashed.clone(), with(json!({"running": {}}))];
        assert_eq!(running(both).unwrap().len(), 1);
        let cause = running(vec![crashed]).unwrap_err();
        assert_eq!(cause, "the pod p is not running: CrashLoopBackOff");
    }

    #[test]
    fn only_a_new_pod_whose_name_is_reused_may_have_moved() {
        let moved = |kind: &str, since| {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "db", "uid": "1"});
            let metadata =
                json!({"creationTimestamp": "1970-01-01T00:01:40Z", "ownerReferences": [owner]});
            may_have_moved(
                &serde_json::from_value(json!({"metadata": metadata})).unwrap(),
                since,
            )
        };
        assert!(moved("StatefulSet", 50.0));
        assert!(!moved("StatefulSet", 150.0) && !moved("ReplicaSet", 50.0));
    }
}
