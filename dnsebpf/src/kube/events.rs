//! Creates a Kubernetes Event for each source that is set aside.
//!
//! Every node gives the Event the same name. The first node creates it, and the others are told
//! that it already exists, so the cluster gets only one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::kube::Client;
use ::kube::api::{ObjectMeta, PostParams};
use ::kube::core::Request;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tracing::warn;

use super::args::SYSTEM;
use super::sources::SourcesWatch;
use super::table::WatchState;
use crate::config::SourceStatus;

/// The API server deletes an Event after an hour, so a lasting error is posted again just after
/// that.
const REPEAT_INTERVAL: Duration = Duration::from_secs(3700);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const MAX_MESSAGE_LEN: usize = 1024;

pub async fn report_errors(
    client: Client,
    node: String,
    sources: Arc<SourcesWatch>,
    mut statuses: watch::Receiver<Vec<SourceStatus>>,
) {
    let mut posted: HashMap<SourceError, Instant> = HashMap::new();
    loop {
        let errors: HashSet<_> = statuses
            .borrow_and_update()
            .iter()
            .filter_map(SourceError::of)
            .collect();
        posted.retain(|error, at| at.elapsed() < REPEAT_INTERVAL && errors.contains(error));
        for error in errors {
            if posted.contains_key(&error) {
                continue;
            }
            let (namespace, event) = match sources.origin(&error.fragment) {
                Some(map) => (map.namespace.clone(), event(&map, &error, &node)),
                None if sources.state() == WatchState::Listed => (None, node_event(&error, &node)),
                None => continue,
            };
            match create(&client, namespace.as_deref().unwrap_or(SYSTEM), &event).await {
                Ok(()) => {}
                // Another node has created it.
                Err(::kube::Error::Api(status)) if status.code == 409 => {}
                Err(::kube::Error::Api(status)) if status.code == 403 => {
                    warn!(
                        "cannot create an Event for {}: {}",
                        error.fragment, status.message
                    );
                }
                Err(_outage) => break,
            }
            posted.insert(error, Instant::now());
        }
        if let Ok(Err(_ended)) = tokio::time::timeout(RETRY_INTERVAL, statuses.changed()).await {
            return;
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SourceError {
    fragment: String,
    error: String,
}

impl SourceError {
    fn of(status: &SourceStatus) -> Option<Self> {
        Some(Self {
            fragment: status.name.clone(),
            error: status.error.clone()?,
        })
    }
}

fn event(map: &ObjectMeta, SourceError { fragment, error }: &SourceError, node: &str) -> Value {
    let identity = json!([map.uid, fragment, error]).to_string();
    let digest = Sha256::digest(identity);
    let suffix: String = digest[..8].iter().map(|b| format!("{b:02x}")).collect();
    let mut message = format!("{fragment} is set aside: {error}");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_LEN));
    let now = Timestamp::now().to_string();
    json!({
        "metadata": { "name": format!("dnsebpf.{suffix}") },
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "namespace": map.namespace,
            "name": map.name,
            "uid": map.uid,
        },
        "type": "Warning",
        "reason": "SourceSetAside",
        "message": message,
        "source": { "component": "dnsebpf", "host": node },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

/// An Event for what has no ConfigMap, such as a file. It is about the first node that reports it.
fn node_event(error: &SourceError, node: &str) -> Value {
    let mut event = event(&ObjectMeta::default(), error, node);
    event["involvedObject"] = json!({ "apiVersion": "v1", "kind": "Node", "name": node });
    // Only with these may an Event about a Node be in our namespace.
    event["eventTime"] = format!("{:.6}", Timestamp::now()).into();
    event["action"] = "SetAside".into();
    event["reportingComponent"] = "dnsebpf".into();
    event["reportingInstance"] = "dnsebpf".into();
    event
}

async fn create(client: &Client, namespace: &str, event: &Value) -> ::kube::Result<()> {
    let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
    let request = events.create(&PostParams::default(), event.to_string().into());
    let request = request.map_err(::kube::Error::BuildRequest)?;
    client.request_text(request).await.map(drop)
}
