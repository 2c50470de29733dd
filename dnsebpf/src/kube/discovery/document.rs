//! Reads the API's discovery documents.
//!
//! Since Kubernetes 1.27 one document has every kind. The API server makes it from what it has, so
//! an aggregated API that is down delays nothing. Before that, each group has its own.

use std::time::Duration;

use ::kube::Client;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use hyper::header::{ACCEPT, ETAG, HeaderValue, IF_NONE_MATCH};
use hyper::{Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::kube::resource::Resource;
use crate::kube::split::Splitter;
use crate::kube::watch::response::{Items, exchange, is_unavailable, send};

const AGGREGATED_OR_PLAIN: &str = "\
    application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
    application/json";
const GROUP_TIMEOUT: Duration = Duration::from_secs(2);
const GROUPS_AT_ONCE: usize = 4;
const MAX_OFFERS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Interest {
    /// Takes a group and a plural.
    pub is_kind: fn(&str, &str) -> bool,
    /// The groups to ask an older server for, besides those of the CRDs.
    pub is_group: fn(&str) -> bool,
}

/// A kind that can be listed.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// As in `CiliumNetworkPolicy`.
    pub kind: String,
    /// At the version that the server prefers.
    pub resource: Resource,
    pub versions: Vec<String>,
}

impl Offer {
    pub fn name(&self) -> String {
        self.resource.qualified_name()
    }
}

/// An item of either document at `/apis`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    /// Only the older document has this, and it has no `metadata` or `resources`.
    name: String,
    metadata: Metadata,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Entry>,
}

/// A kind in the aggregated document, or with the other names, in a group's own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    #[serde(alias = "name")]
    resource: String,
    response_kind: Option<ResponseKind>,
    kind: String,
    scope: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

pub struct Reader {
    client: Client,
    interest: Interest,
    etag: Option<HeaderValue>,
}

impl Reader {
    pub fn new(client: Client, interest: Interest) -> Self {
        Self {
            client,
            interest,
            etag: None,
        }
    }

    /// Returns `None` if nothing has changed since the last time.
    pub async fn read(&mut self, crd_groups: &[&str]) -> Result<Option<Vec<Offer>>> {
        let mut request = Request::get("/apis").header(ACCEPT, AGGREGATED_OR_PLAIN);
        if let Some(etag) = &self.etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response = exchange(&self.client, request.body(Vec::new())?).await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let etag = response.headers().get(ETAG).cloned();
        let mut items = Items::new(response.into_body(), Splitter::of_list());
        let (mut offers, mut to_ask, mut groups) = (Vec::new(), Vec::new(), 0);
        while let Some(group) = next::<Group>(&mut items).await? {
            groups += 1;
            let has_crds = crd_groups.contains(&&*group.name);
            for Version { version, resources } in group.versions {
                self.note(&mut offers, &group.metadata.name, &version, resources)?;
                if has_crds || (self.interest.is_group)(&group.name) {
                    to_ask.push((group.name.clone(), version, has_crds));
                }
            }
        }
        ensure!(groups > 0, "discovery lists no group");
        let etag = etag.filter(|_| to_ask.is_empty());
        let asked = (to_ask.into_iter()).map(|(group, version, has_crds)| {
            read_group(self.client.clone(), group, version, has_crds)
        });
        let mut replies = stream::iter(Vec::from_iter(asked)).buffered(GROUPS_AT_ONCE);
        while let Some(reply) = replies.next().await {
            let (group, Version { version, resources }) = reply?;
            self.note(&mut offers, &group, &version, resources)?;
        }
        self.etag = etag;
        Ok(Some(offers))
    }

    /// Versions come in the server's order of preference.
    fn note(
        &self,
        offers: &mut Vec<Offer>,
        group: &str,
        version: &str,
        entries: Vec<Entry>,
    ) -> Result<()> {
        for entry in entries {
            let can_be_listed = entry.verbs.iter().flatten().any(|verb| verb == "list");
            if !can_be_listed || !(self.interest.is_kind)(group, &entry.resource) {
                continue;
            }
            let is_same = |offer: &&mut Offer| {
                offer.resource.group == group && offer.resource.plural == entry.resource
            };
            if let Some(offer) = offers.iter_mut().find(is_same) {
                offer.versions.push(version.to_owned());
                continue;
            }
            ensure!(offers.len() < MAX_OFFERS, "there are too many kinds");
            offers.push(Offer {
                kind: entry.response_kind.map_or(entry.kind, |it| it.kind),
                resource: Resource {
                    group: group.to_owned(),
                    version: version.to_owned(),
                    plural: entry.resource,
                    is_namespaced: entry.namespaced || entry.scope == "Namespaced",
                },
                versions: vec![version.to_owned()],
            });
        }
        Ok(())
    }
}

/// A group without CRDs may be an aggregated API, which counts as empty while it is down.
async fn read_group(
    client: Client,
    group: String,
    version: String,
    has_crds: bool,
) -> Result<(String, Version)> {
    let read = async {
        let request = Request::get(format!("/apis/{group}/{version}")).body(Vec::new())?;
        let mut items = Items::new(send(&client, request).await?, Splitter::of_list());
        let mut entries = Vec::new();
        while let Some(entry) = next(&mut items).await? {
            ensure!(entries.len() < MAX_OFFERS, "{group} has too many kinds");
            entries.push(entry);
        }
        Ok(entries)
    };
    let resources = match timeout(GROUP_TIMEOUT, read).await {
        Err(_) if !has_crds => Vec::new(),
        Ok(Err(error)) if !has_crds && is_unavailable(&error) => Vec::new(),
        read => read??,
    };
    Ok((group, Version { version, resources }))
}

async fn next<T: DeserializeOwned>(items: &mut Items) -> Result<Option<T>> {
    let Some(item) = items.next().await? else {
        return Ok(None);
    };
    ensure!(!item.is_truncated, "a group has too many kinds");
    Ok(Some(serde_json::from_slice(&item.json)?))
}
