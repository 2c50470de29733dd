//! `kubernetes [ZONES...]`

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{Tls, Zones};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kubernetes {
    pub zones: Zones,
    pub pods: PodMode,
    pub ttl: u32,
    pub fallthrough: Zones,
    /// The API server's URL, used with `tls`.
    pub endpoint: Option<String>,
    pub tls: Tls,
    pub kubeconfig: Option<Kubeconfig>,
    /// Empty exposes every namespace.
    pub namespaces: Vec<String>,
    /// Label selectors, in the API's syntax.
    pub namespace_labels: Option<String>,
    pub labels: Option<String>,
    pub endpoint_pod_names: bool,
    pub no_endpoints: bool,
    pub ignore_empty_service: bool,
    /// How long a query may wait for the first sync.
    pub startup_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodMode {
    Disabled,
    Insecure,
    Verified,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kubeconfig {
    pub path: PathBuf,
    pub context: Option<String>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            zones: Zones::all(),
            pods: PodMode::Disabled,
            ttl: 5,
            fallthrough: Zones::default(),
            endpoint: None,
            tls: Tls::default(),
            kubeconfig: None,
            namespaces: Vec::new(),
            namespace_labels: None,
            labels: None,
            endpoint_pod_names: false,
            no_endpoints: false,
            ignore_empty_service: false,
            startup_timeout: Duration::from_secs(5),
        }
    }
}
