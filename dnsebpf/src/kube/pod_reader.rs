//! Reads one Pod's DNS settings when an operator asks, so that the watch need not keep them.

use ::kube::Client;
use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use tokio::time::timeout;

use super::client::{self, CONNECT_TIMEOUT};
use super::query::Query;
use super::resource::Kind;
use super::watch::response;

/// Many times the size of an ordinary Pod.
const MAX_REPLY_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(crate) struct PodReader {
    pub(super) client: Client,
    pub(super) node: Option<String>,
}

/// The part of a Pod's `spec` from which kubelet makes its resolv.conf.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodDns {
    pub host_network: bool,
    pub dns_policy: DnsPolicy,
    pub dns_config: DnsConfig,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum DnsPolicy {
    #[default]
    ClusterFirst,
    ClusterFirstWithHostNet,
    Default,
    None,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DnsConfig {
    pub nameservers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<DnsOption>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DnsOption {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    spec: PodDns,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
}

impl PodReader {
    /// This node's Pods that are called `[NAMESPACE/]NAME`, each with its full name.
    pub async fn find(&self, text: &str) -> Result<Vec<(String, PodDns)>> {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        if !name.bytes().chain(namespace.bytes()).all(is_allowed) || namespace.contains('.') {
            return Ok(Vec::new());
        }
        // A list, because that is the right that we have.
        let mut query = Query::all(Kind::Pod).named(name);
        if !namespace.is_empty() {
            query = query.within(namespace);
        }
        if let (Some(fields), Some(node)) = (&mut query.fields, &self.node) {
            *fields += &format!(",spec.nodeName={node}");
        }
        let reading = list(self.client.clone(), query);
        let List { items } = client::runtime()?.spawn(reading).await??;
        let named =
            |Item { metadata, spec }| (format!("{}/{}", metadata.namespace, metadata.name), spec);
        Ok(items.into_iter().map(named).collect())
    }
}

async fn list(client: Client, query: Query) -> Result<List> {
    let reading = async {
        let body = response::send(&client, query.list(None)?).await?;
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!(error))?.to_bytes();
        Ok(serde_json::from_slice(&body)?)
    };
    let outcome = timeout(CONNECT_TIMEOUT, reading).await;
    outcome.context("the API does not reply")?
}
