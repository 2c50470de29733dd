//! Finds the node of the pod that `--pod` names.

use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::api::call;
use super::find::Search;
use crate::admin::protocol::failures::Since;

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
