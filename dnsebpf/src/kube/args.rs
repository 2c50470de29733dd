//! The flags that concern Kubernetes.

use std::path::PathBuf;
use std::str::FromStr;

use crate::config::LabelSelector;

/// The namespace whose ConfigMaps are trusted.
pub const SYSTEM: &str = "kube-system";

const DNS_SERVICE: &str = "kube-dns";
const IMPORT_SELECTOR: &str = "dnsebpf/import";
const NODE_NAME: &str = "NODE_NAME";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "kubernetes")]
#[command(next_help_heading = "Kubernetes")]
pub struct Args {
    /// Credentials for the API [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// This node's name in the API. Without it, the pod's token may give it [default: the host name]
    #[arg(long, value_name = "NAME", env = NODE_NAME)]
    pub node_name: Option<String>,
    /// The Service of cluster DNS
    #[arg(long, value_name = "[NAMESPACE/]NAME", default_value = DNS_SERVICE)]
    pub dns_service: ServiceName,
    /// The label selector of ConfigMaps that hold server blocks or hosts lines
    #[arg(long, value_name = "SELECTOR", default_value = IMPORT_SELECTOR, value_parser = selector)]
    pub import_selector: String,
    /// Import ConfigMaps from these namespaces as well as from kube-system
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = label)]
    pub import_namespace: Vec<String>,
    /// What to do about NetworkPolicies and the CNI's own policies
    #[arg(long, value_name = "MODE", value_enum, default_value_t)]
    pub network_policy: NetworkPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum NetworkPolicy {
    /// Serve a pod ahead of the CNI only if the CNI would let it ask DNS, and need not see its queries
    #[default]
    Respect,
    /// Serve every pod, whatever any policy says
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            node_name: std::env::var(NODE_NAME).ok(),
            dns_service: ServiceName {
                namespace: SYSTEM.into(),
                name: DNS_SERVICE.into(),
            },
            import_selector: IMPORT_SELECTOR.into(),
            import_namespace: Vec::new(),
            network_policy: NetworkPolicy::default(),
        }
    }
}

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').unwrap_or((SYSTEM, text));
        Ok(Self {
            namespace: label(namespace)?,
            name: label(name)?,
        })
    }
}

fn selector(text: &str) -> Result<String, String> {
    text.parse().map(|it: LabelSelector| it.to_string())
}

fn label(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&text.len()) && text.chars().all(is_allowed) {
        Ok(text.to_owned())
    } else {
        Err("a name has 1 to 63 lower-case letters, digits and dashes".into())
    }
}
