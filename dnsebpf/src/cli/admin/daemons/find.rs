//! Finds the daemons' pods.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, PartialObjectMeta};
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::api::{Refusal, call};
use super::pod::{DaemonPod, daemon_pod, running};
use crate::cli::output;

const USUAL_NAMESPACE: &str = "kube-system";
/// The chart's pods, and node-cache's where only the image was changed.
const SELECTORS: [&str; 2] = ["app.kubernetes.io/name=dnsebpf", "k8s-app=node-local-dns"];
/// dnsebpf runs on no others, so they are not missed.
const LINUX_NODES: &str = "kubernetes.io/os!=windows";
const PAGE: u32 = 500;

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
            found.sort_by(|(_, a), (_, b)| a.best_first(b));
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
    pub(super) async fn list<K: Clone + Debug + DeserializeOwned, T>(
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
