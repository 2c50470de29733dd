//! Watches of the Kubernetes API, turned into configuration and facts about pods.
//!
//! Nothing here makes DNS wait: the daemon starts from saved state, and hears of changes.

mod args;
mod client;
pub mod cni;
mod dns_service;
mod events;
mod feed;
mod health;
mod node;
mod object;
mod pods;
mod policy;
mod rollout;
mod selector;
mod sources;
mod table;
mod verdicts;
mod watch;

use std::net::IpAddr;
use std::path::PathBuf;

use tokio::sync::watch::{Receiver, Sender};
use tracing::warn;

use crate::config::{Cluster, SourceStatus};
pub use args::{Args, NetworkPolicy};
pub use feed::feed;
pub use health::{FailingWatch, failing_watches, is_unreachable};
use node::Node;
pub use rollout::wait_for_daemonset;
pub use verdicts::{PodVerdict, Policy, Verdict, Verdicts};

#[derive(Clone, Debug)]
pub struct Options {
    pub state_dir: PathBuf,
    pub local_ips: Vec<IpAddr>,
    /// Without the dataplane there is no pod to judge.
    pub steers: bool,
    /// Its files are then the whole configuration, and its service account usually has no rights.
    pub as_node_cache: bool,
    /// Whether cluster DNS may inherit a resolv.conf that lists us, while we forward to it.
    pub cluster_dns_may_loop: bool,
}

pub struct Kube {
    /// `None` until the API has been read. What was saved holds until then.
    pub cluster: Receiver<Option<Cluster>>,
    pub verdicts: Receiver<Verdicts>,
    statuses: Sender<Vec<SourceStatus>>,
    state_dir: PathBuf,
}

impl Kube {
    /// Fails only if the credentials are unusable.
    pub fn start(args: &Args, options: Options) -> anyhow::Result<Self> {
        let client = client::from_flag_or_pod(args.kubeconfig.as_deref())?;
        let saved = Verdicts::load(&options.state_dir).unwrap_or_else(|error| {
            warn!("ignoring the saved verdicts on pods: {error:#}");
            None
        });
        let had_access = saved.as_ref().is_some_and(|s| s.policy != Policy::Bypassed);
        let verdicts = first_verdicts(args.network_policy, client.is_some(), saved);
        let is_bypassed = verdicts.policy == Policy::Bypassed;
        let takes_configuration = client.is_some() && !options.as_node_cache;
        let mut node = Node {
            args: args.clone(),
            cluster: Sender::new((!takes_configuration).then(Cluster::default)),
            verdicts: Sender::new(verdicts),
            options,
            had_access,
            said: Default::default(),
        };
        node.look_for_cni();
        let kube = Self {
            cluster: node.cluster.subscribe(),
            verdicts: node.verdicts.subscribe(),
            statuses: Sender::default(),
            state_dir: node.options.state_dir.clone(),
        };
        if let Some(client) = client {
            client::runtime()?.spawn(node.follow(client, kube.statuses.subscribe()));
        } else if node.options.steers {
            let cause = "there are no Kubernetes credentials";
            if is_bypassed {
                node.warn_of_bypass(cause);
            }
            node.warn_of_loop(cause);
            client::runtime()?.spawn(node.do_without_api());
        }
        Ok(kube)
    }

    /// Has an Event created for each source with an error.
    pub fn report(&self, sources: &[SourceStatus]) {
        self.statuses.send_replace(sources.to_vec());
    }

    /// Saves each change to the verdicts since the start. It is for the instance that owns the state.
    pub fn keep_saved(&self) -> impl Future<Output = ()> + use<> {
        let (mut verdicts, state_dir) = (self.verdicts.clone(), self.state_dir.clone());
        async move {
            let mut has_failed = false;
            while verdicts.changed().await.is_ok() {
                let (now, dir) = (verdicts.borrow_and_update().clone(), state_dir.clone());
                let saved = tokio::task::spawn_blocking(move || now.save(&dir)).await;
                let failure = saved.ok().and_then(Result::err);
                if let Some(error) = failure.as_ref().filter(|_| !has_failed) {
                    warn!("verdicts on pods will not outlast a restart: {error:#}");
                }
                has_failed = failure.is_some();
            }
        }
    }
}

/// What holds until the API has been read.
fn first_verdicts(mode: NetworkPolicy, has_credentials: bool, saved: Option<Verdicts>) -> Verdicts {
    let saved = saved.filter(|_| has_credentials);
    let policy = match mode {
        NetworkPolicy::Ignore => Policy::Ignored,
        NetworkPolicy::Respect if has_credentials => Policy::Respected,
        NetworkPolicy::Respect => Policy::Bypassed,
    };
    let was_judged_alike = saved.as_ref().is_some_and(|saved| saved.policy == policy);
    let mut pods = saved.map(|saved| saved.pods).unwrap_or_default();
    pods.retain(|pod| was_judged_alike || pod.verdict == Verdict::ClusterDns);
    Verdicts {
        policy,
        cni: None,
        pods,
    }
}
