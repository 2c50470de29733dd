//! Which objects a watch follows, and the requests that ask for them.

use std::fmt;

use ::kube::api::{ListParams, Resource, WatchParams};
use ::kube::core::Request;

use super::client::WATCH_TIMEOUT;
use super::object::{Kind, Object};

type HttpRequest = hyper::Request<Vec<u8>>;

const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether we may well lack the right to this watch, so that a refusal is not reported.
    pub expects_refusal: bool,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            namespace: None,
            labels: None,
            fields: None,
            expects_refusal: false,
        }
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
        let parameters = match self.kind {
            // List from the API server's cache and without pages, as kubelet does. Older servers
            // would scan all Pods in etcd to page one node's.
            Kind::Pod if self.fields.is_some() => all.match_any(),
            Kind::Pod => all.limit(100),
            Kind::ConfigMap => all.limit(20),
            _ => all.limit(500),
        };
        Ok(self.collection().list(&parameters)?)
    }

    /// The request for the changes after `version`.
    pub fn watch(&self, version: &str) -> anyhow::Result<HttpRequest> {
        let parameters = WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(WATCH_TIMEOUT.as_secs() as u32),
            ..WatchParams::default()
        };
        Ok(self.collection().watch(&parameters, version)?)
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
        if self.kind.is_namespaced() {
            narrowed.namespace.get_or_insert_with(|| "default".into());
        }
        let parameters = ListParams {
            label_selector: narrowed.labels.clone(),
            field_selector: narrowed.fields.clone(),
            ..ListParams::default()
        };
        Ok(narrowed.collection().list(&parameters)?)
    }

    fn collection(&self) -> Request {
        Request::new(Object::url_path(&self.kind, self.namespace.as_deref()))
    }
}

/// Describes the query for logs, as in `pods (spec.nodeName=worker-1)`.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.kind.plural())?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        let mut selectors = self.labels.iter().chain(&self.fields);
        selectors.try_for_each(|selector| write!(f, " ({selector})"))
    }
}
