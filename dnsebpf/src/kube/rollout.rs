//! Waits for a DaemonSet to be ready, on behalf of the chart's uninstall hook.

use std::time::Duration;

use ::kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use anyhow::{Context, Result};

use super::client;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the DaemonSet has a ready pod on each of its nodes. There is no timeout here,
/// because the Job that runs this has a deadline.
pub fn wait_for_daemonset(name: &str, report: impl Fn(&str)) -> Result<()> {
    let client = client::from_flag_or_pod(None)?.context("this pod has no service account")?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "DaemonSet"));
    let api = Api::<DynamicObject>::default_namespaced_with(client, &kind);
    let mut reported = String::new();
    loop {
        let progress = match client::runtime()?.block_on(api.get(name)) {
            Ok(set) => {
                let count = |field: &str| set.data["status"][field].as_i64();
                let ready = count("numberReady").unwrap_or(0);
                let nodes = count("desiredNumberScheduled").unwrap_or(0);
                if count("observedGeneration") >= set.metadata.generation && ready >= nodes {
                    return Ok(());
                }
                format!("ready on {ready} of {nodes} nodes")
            }
            Err(error) => error.to_string(),
        };
        if progress != reported {
            report(&progress);
            reported = progress;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
