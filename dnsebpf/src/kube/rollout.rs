//! Waits for DaemonSets to be ready, on behalf of the chart's uninstall hook.

use std::time::Duration;

use ::kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use anyhow::{Context, Result};
use futures_util::future::{OptionFuture, join};
use tokio::time::{Instant, sleep};

use super::client;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A DaemonSet whose pods may never start on some nodes, such as those of another architecture.
pub(crate) struct BestEffort<'a> {
    pub name: &'a str,
    /// How long to wait for one more of its pods to become ready.
    pub patience: Duration,
}

#[derive(Clone, Copy)]
struct Rollout {
    ready: i64,
    nodes: i64,
    /// Whether the controller has counted the nodes yet.
    is_observed: bool,
}

/// Returns once the DaemonSet has a ready pod on each of its nodes. There is no timeout here,
/// because the Job that runs this has a deadline.
pub fn wait_for_daemonset(name: &str, report: impl Fn(&str)) -> Result<()> {
    wait_for_daemonsets(name, None, |_, progress| report(progress))
}

/// Like [`wait_for_daemonset`], and waits for a second one meanwhile. `report` is given a
/// DaemonSet's name and its progress.
pub(crate) fn wait_for_daemonsets(
    required: &str,
    best_effort: Option<BestEffort>,
    report: impl Fn(&str, &str),
) -> Result<()> {
    let client = client::from_flag_or_pod(None)?.context("this pod has no service account")?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "DaemonSet"));
    let api = Api::<DynamicObject>::default_namespaced_with(client, &kind);
    let wait_for = async |name: &str, patience| {
        let read = async || Ok(Rollout::of(&api.get(name).await?));
        wait(read, patience, |progress| report(name, progress)).await;
    };
    let best_effort = best_effort.map(|set| wait_for(set.name, Some(set.patience)));
    let both = join(wait_for(required, None), OptionFuture::from(best_effort));
    client::runtime()?.block_on(both);
    Ok(())
}

impl Rollout {
    fn of(set: &DynamicObject) -> Self {
        let count = |field: &str| set.data["status"][field].as_i64();
        Self {
            ready: count("numberReady").unwrap_or(0),
            nodes: count("desiredNumberScheduled").unwrap_or(0),
            is_observed: count("observedGeneration") >= set.metadata.generation,
        }
    }
}

async fn wait(
    read: impl AsyncFn() -> Result<Rollout>,
    patience: Option<Duration>,
    report: impl Fn(&str),
) {
    let mut reported = String::new();
    // The most pods that have been ready, and since when.
    let mut best: Option<(i64, Instant)> = None;
    loop {
        let progress = match read().await {
            Ok(rollout) if !rollout.is_observed => "waiting for its controller".to_owned(),
            Ok(Rollout { ready, nodes, .. }) if ready >= nodes => return,
            Ok(Rollout { ready, nodes, .. }) => {
                best = best.filter(|(most, _)| ready <= *most);
                let (_, since) = best.get_or_insert((ready, Instant::now()));
                if patience.is_some_and(|patience| since.elapsed() >= patience) {
                    return report(&format!(
                        "gave up on {} of {nodes} nodes, which are down or cannot run this image; \
                         if one of them ever ran dnsebpf, run `dnsebpf uninstall` there",
                        nodes - ready
                    ));
                }
                format!("ready on {ready} of {nodes} nodes")
            }
            Err(error) => error.to_string(),
        };
        if progress != reported {
            report(&progress);
            reported = progress;
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// How long the wait takes, and its last report, if three nodes become ready at these seconds.
    async fn outcome(ready_at: [u64; 3], patience: Option<u64>) -> (u64, String) {
        let (started, last) = (Instant::now(), RefCell::default());
        let read = async || {
            let now = started.elapsed().as_secs();
            Ok(Rollout {
                ready: ready_at.iter().filter(|at| **at <= now).count() as i64,
                nodes: 3,
                is_observed: true,
            })
        };
        let report = |progress: &str| *last.borrow_mut() = progress.to_owned();
        wait(read, patience.map(Duration::from_secs), report).await;
        (started.elapsed().as_secs(), last.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_best_effort_rollout_is_given_up_and_only_once_it_stalls() {
        assert_eq!(outcome([50, 100, 1000], None).await.0, 1000);
        assert_eq!(outcome([50, 100, 150], Some(60)).await.0, 150);
        let (took, report) = outcome([50, 100, 1000], Some(60)).await;
        assert_eq!(took, 160);
        assert!(report.starts_with("gave up on 1 of 3 nodes"), "{report}");
    }
}
