//! Which objects a watch follows, and the requests that ask for them.

use std::fmt;

use ::kube::api::{ListParams, WatchParams};
use ::kube::core::Request;

use super::client::WATCH_TIMEOUT;
use super::resource::{Kind, Resource};

type HttpRequest = hyper::Request<Vec<u8>>;

const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug)]
pub struct Query {
    pub resource: Resource,
    pub detail: Detail,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether we may well lack the right to this watch, so that a refusal is not reported.
    pub expects_refusal: bool,
}

/// How much of each object is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All of the metadata. The server sends nothing else.
    Metadata,
    /// The fields that `Object` has.
    Fields,
    Whole,
}

impl Query {
    pub fn all(resource: impl Into<Resource>) -> Self {
        Self {
            resource: resource.into(),
            detail: Detail::Fields,
            namespace: None,
            labels: None,
            fields: None,
            expects_refusal: false,
        }
    }

    pub fn reading(mut self, detail: Detail) -> Self {
        self.detail = detail;
        self
    }

    pub fn optional(mut self) -> Self {
        self.expects_refusal = true;
        self
    }

    pub fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    pub fn labelled(mut self, selector: Option<&str>) -> Self {
        self.labels = selector.map(str::to_owned);
        self
    }

    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        self.fields = Some(format!("{field}={value}"));
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.with_field(NAME_FIELD, name)
    }

    /// The request for a list's first page, or for the page that `token` names.
    pub fn list(&self, token: Option<String>) -> anyhow::Result<HttpRequest> {
        let all = ListParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            continue_token: token,
            ..ListParams::default()
        };
        // We read one object at a time, so pages spare only the API server's memory. But each page
        // makes etcd count all the keys that remain.
        let is = |kind| self.resource.is(kind);
        // These come from the API server's cache and without pages, as kubelet's Pods do. Older
        // servers would scan all Pods in etcd to page one node's, and decode each CRD's schema.
        let parameters =
            if is(Kind::CustomResourceDefinition) || (is(Kind::Pod) && self.fields.is_some()) {
                all.match_any()
            } else if is(Kind::Pod) {
                all.limit(100)
            } else if is(Kind::ConfigMap) {
                all.limit(20)
            } else {
                all.limit(500)
            };
        Ok(match self.detail {
            Detail::Metadata => self.collection().list_metadata(&parameters)?,
            Detail::Fields | Detail::Whole => self.collection().list(&parameters)?,
        })
    }

    /// The request for the changes after `version`.
    pub fn watch(&self, version: &str) -> anyhow::Result<HttpRequest> {
        let parameters = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(WATCH_TIMEOUT.as_secs() as u32),
            ..WatchParams::default()
        };
        Ok(match self.detail {
            Detail::Metadata => self.collection().watch_metadata(&parameters, version)?,
            Detail::Fields | Detail::Whole => self.collection().watch(&parameters, version)?,
        })
    }

    /// A list whose version is the store's latest. It names one object, which need not exist, so the
    /// server reads one key. It asks for nothing that the query itself does not, so RBAC allows it.
    pub fn current_version(&self) -> anyhow::Result<HttpRequest> {
        let mut narrowed = self.clone();
        narrowed.fields = Some(match &self.fields {
            Some(fields) if fields.starts_with(NAME_FIELD) => fields.clone(),
            Some(fields) => format!("{fields},{NAME_FIELD}=dnsebpf"),
            None => format!("{NAME_FIELD}=dnsebpf"),
        });
        if self.resource.is_namespaced {
            narrowed.namespace.get_or_insert_with(|| "default".into());
        }
        let parameters = ListParams {
            label_selector: narrowed.labels.clone(),
            field_selector: narrowed.fields.clone(),
            ..ListParams::default()
        };
        Ok(narrowed.collection().list(&parameters)?)
    }

    /// The right that this takes, as in `list and watch configmaps cilium-config in kube-system`.
    pub fn right(&self) -> String {
        let mut right = format!("list and watch {}", self.resource.qualified_name());
        let field = self.fields.as_ref().and_then(|field| field.split_once('='));
        if let Some((NAME_FIELD, name)) = field {
            right += &format!(" {name}");
        }
        if let Some(namespace) = &self.namespace {
            right += &format!(" in {namespace}");
        }
        right
    }

    fn collection(&self) -> Request {
        Request::new(self.resource.path(self.namespace.as_deref()))
    }
}

/// Describes the query for logs, as in `pods (spec.nodeName=worker-1)`.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.resource)?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        let mut selectors = self.labels.iter().chain(&self.fields);
        selectors.try_for_each(|selector| write!(f, " ({selector})"))
    }
}
