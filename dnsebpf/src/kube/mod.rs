//! Watches the Kubernetes API, and turns what it says into configuration and verdicts on pods.
//!
//! The watches run on one thread of their own (`client`). `watch` follows the list that a `query`
//! names, one object at a time (`split`). `table` keeps that list's current contents, and `ledger`
//! holds them within `limits`. Three groups of tables are built on that:
//!
//! - `dns_service` has cluster DNS's addresses and endpoints. `routing` chooses among those, by the
//!   node's `zone` if need be.
//! - `sources` has the ConfigMaps that hold configuration, the labelled ones in `imports`. `rights`
//!   asks whether we may read what they need.
//! - `judge` has this node's `pods`, the policies of each kind that `discovery` finds, and the signs
//!   of a `cni`. It gives them to the model in [`crate::policy`], and applies the `selectors`.
//!
//! Whenever a table changes, `node` computes a [`Cluster`] for the configuration loader and the
//! `findings` for the dataplane. The daemon receives both through [`Kube`]. Separately,
//! [`feed()`] runs the watches that fill the store of a `kubernetes` directive.
//!
//! The daemon does not need the API to start: it uses saved state until the watches have synced.

mod args;
mod client;
pub mod cni;
mod discovery;
mod dns_service;
mod events;
mod feed;
mod findings;
mod footprint;
mod health;
mod imports;
mod judge;
pub(crate) mod kubeconfig;
mod ledger;
mod limits;
mod node;
mod node_name;
mod object;
mod pod_reader;
mod pods;
mod query;
mod relist;
mod resource;
mod rights;
mod rollout;
mod routing;
mod ruling;
mod saved_findings;
mod selectors;
mod sources;
mod split;
mod table;
mod verdicts;
mod watch;
mod zone;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tracing::warn;

use crate::config::{ApiFacts, Cluster, Settings, SourceStatus};
use crate::dataplane::DnsEndpoint;
use crate::essential;
pub use args::{Args, NetworkPolicy};
pub(crate) use client::runtime;
pub(crate) use dns_service::{NoEndpoints, no_endpoints};
pub use feed::feed;
pub(crate) use feed::feed_within;
pub(crate) use findings::Findings;
use findings::PodFinding;
pub use health::{FailingWatch, failing_watches, is_unreachable};
pub(crate) use limits::over_limit;
use node::{Node, warn_of_leaving};
pub(crate) use pod_reader::{DnsPolicy, PodDns, PodReader};
pub use rollout::wait_for_daemonset;
pub(crate) use rollout::{BestEffort, wait_for_daemonsets};
pub(crate) use ruling::{Reason, Ruling};
pub(crate) use selectors::{Selection, Selectors};
pub use verdicts::{PodVerdict, Policy, Verdict, Verdicts};

#[derive(Clone, Debug)]
pub struct Options {
    pub state_dir: PathBuf,
    pub local_ips: Vec<IpAddr>,
    /// Whether the dataplane is on. If it is off, no pod needs a verdict.
    pub steers: bool,
    /// Whether the daemon has node-cache's command line. Its files are then the whole
    /// configuration, and its service account usually has no rights.
    pub as_node_cache: bool,
    /// Whether cluster DNS may inherit a resolv.conf that lists us, while we forward to it.
    pub cluster_dns_may_loop: bool,
}

pub struct Kube {
    /// `None` until the API has been read. Until then the loader uses what it saved.
    pub cluster: Receiver<Option<Cluster>>,
    /// Read this after `cluster`, which is marked as changed whenever this has changed.
    pub(crate) api_facts: Receiver<ApiFacts>,
    pub verdicts: Receiver<Verdicts>,
    /// What `verdicts` and `serves_host` follow from.
    pub(crate) findings: Receiver<Arc<Findings>>,
    /// All of cluster DNS's pods, this node's first. `None` until the API has been read.
    pub(crate) dns_endpoints: Receiver<Option<Vec<DnsEndpoint>>>,
    /// Whether the queries of host processes and hostNetwork pods to the ClusterIP may be steered.
    pub(crate) serves_host: Receiver<bool>,
    /// Has this node's Pods listed again at once.
    pub(crate) pod_list_wanted: Arc<Notify>,
    /// Has the findings made again at once.
    pub(crate) review_wanted: Arc<Notify>,
    /// `None` without credentials.
    pub(crate) pod_reader: Option<PodReader>,
    statuses: Sender<Vec<SourceStatus>>,
    state_dir: PathBuf,
}

impl Kube {
    /// Fails only if the credentials are unusable.
    pub fn start(args: &Args, options: Options) -> anyhow::Result<Self> {
        Self::start_within(args, Selectors::default(), options, Settings::MEMORY_LIMIT)
    }

    /// Like [`Self::start`], with the `--memory-limit` from which the limits on objects follow.
    pub(crate) fn start_within(
        args: &Args,
        selectors: Selectors,
        options: Options,
        memory_limit: usize,
    ) -> anyhow::Result<Self> {
        let client = client::from_flag_or_pod(args.kubeconfig.as_deref())?;
        selectors.check(client.is_some(), options.steers)?;
        let saved = Findings::load(&options.state_dir).unwrap_or_else(|error| {
            warn!("ignoring the saved verdicts on pods: {error:#}");
            None
        });
        let had_access = saved.as_ref().is_some_and(|s| s.policy != Policy::Bypassed);
        let mut findings = first_findings(args.network_policy, client.is_some(), saved);
        findings.adopt(selectors.selection());
        if options.steers {
            findings.note_interfaces(cni::on_interfaces());
        }
        let takes_configuration = client.is_some() && !options.as_node_cache;
        // `None` makes the loader use its saved cluster, which is right only if the API will be read.
        let cluster = if takes_configuration {
            None
        } else {
            Some(Cluster::default())
        };
        let mut node = Node {
            args: args.clone(),
            selectors,
            cluster: Sender::new(cluster),
            api_facts: Sender::default(),
            verdicts: Sender::new(findings.verdicts()),
            serves_host: Sender::new(findings.host.reason.is_served()),
            findings: Sender::new(Arc::new(findings)),
            dns_endpoints: Sender::default(),
            changed: Arc::default(),
            pod_list_wanted: Arc::default(),
            options,
            memory_limit,
            had_access,
            zone: None,
            warned: Default::default(),
        };
        let kube = Self {
            cluster: node.cluster.subscribe(),
            api_facts: node.api_facts.subscribe(),
            verdicts: node.verdicts.subscribe(),
            findings: node.findings.subscribe(),
            review_wanted: node.changed.clone(),
            dns_endpoints: node.dns_endpoints.subscribe(),
            serves_host: node.serves_host.subscribe(),
            pod_list_wanted: node.pod_list_wanted.clone(),
            pod_reader: client.clone().map(|client| PodReader {
                client,
                node: args.node_name.clone(),
            }),
            statuses: Sender::default(),
            state_dir: node.options.state_dir.clone(),
        };
        if let Some(client) = client {
            let following = node.follow(client, kube.statuses.subscribe());
            client::runtime()?.spawn(essential::task("cluster state", following));
        } else if node.options.steers {
            let cause = "there are no Kubernetes credentials";
            node.log_bypass(cause, false);
            warn_of_leaving(&node.findings.borrow());
            node.warn_of_loop(cause);
            client::runtime()?.spawn(essential::task("CNI detection", node.run_without_api()));
        }
        Ok(kube)
    }

    /// Asks for a Kubernetes Event to be created for each source that has an error.
    pub fn report(&self, sources: &[SourceStatus]) {
        self.statuses.send_replace(sources.to_vec());
    }

    /// Returns a future that saves the verdicts whenever they change. Of two overlapping instances,
    /// only the one that owns the state directory may run it.
    pub fn keep_saved(&self) -> impl Future<Output = ()> + use<> {
        let (mut findings, state_dir) = (self.findings.clone(), self.state_dir.clone());
        async move {
            let (mut has_failed, mut last) = (false, None);
            while findings.changed().await.is_ok() {
                let (now, dir) = (findings.borrow_and_update().lasting(), state_dir.clone());
                if last.replace(now.clone()).as_ref() == Some(&now) && !has_failed {
                    continue;
                }
                let saved = tokio::task::spawn_blocking(move || now.save(&dir)).await;
                let failure = saved.ok().and_then(Result::err);
                if let Some(error) = &failure
                    && !has_failed
                {
                    warn!("verdicts on pods will not outlast a restart: {error:#}");
                }
                has_failed = failure.is_some();
            }
        }
    }
}

/// The findings that apply until the API has been read.
fn first_findings(mode: NetworkPolicy, has_credentials: bool, saved: Option<Findings>) -> Findings {
    let policy = match mode {
        NetworkPolicy::Ignore => Policy::Ignored,
        NetworkPolicy::Respect if has_credentials => Policy::Respected,
        NetworkPolicy::Respect => Policy::Bypassed,
    };
    let mut findings = Findings::new(policy);
    // Without credentials, nothing would ever correct a saved verdict.
    match saved.filter(|_| has_credentials) {
        Some(saved) if saved.policy == policy => findings = saved,
        Some(saved) => {
            // Only these do not depend on how policies are treated.
            let lasts = |reason| matches!(reason, Reason::ClusterDns | Reason::OptedOut);
            let lasting = saved
                .pods
                .into_iter()
                .filter(|pod| lasts(pod.ruling.reason));
            findings.pods = lasting.map(PodFinding::without_policy).collect();
        }
        None => {}
    }
    findings
}
