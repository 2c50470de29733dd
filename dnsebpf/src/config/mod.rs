//! From Corefile text to one validated, immutable [`Config`].
//!
//! [`Loader`] reads the Corefile through `syntax`, types it through `directives`, and has `merge`
//! add what Kubernetes objects contribute.

mod addresses;
mod block;
mod built_in;
mod cluster;
mod context;
mod directives;
mod fingerprint;
mod host_table;
mod inputs;
mod kube_dns;
mod load;
mod loader;
mod lookup;
mod merge;
mod model;
mod pattern;
mod pattern_budget;
mod rendered;
mod report;
pub mod resolv_conf;
mod saved;
mod servers;
mod settings;
mod syntax;
mod values;
mod zone;

pub use addresses::is_link_local;
pub use block::{Block, Key};
pub use cluster::{Cluster, Fragment, FragmentKind};
pub use directives::cache::{Cache, CacheLimits, Prefetch, ServeStale, StaleMode};
pub use directives::forward::{
    Forward, HealthCheck, Policy, Tls, Transport, Upstream, UpstreamOrigin,
};
pub use directives::hosts::{Hosts, HostsAnswer};
pub use directives::kubernetes::{Kubeconfig, Kubernetes, PodMode};
pub use directives::local::{Chaos, Dns64, LoadBalance};
pub use directives::logging::{Consolidate, Errors, Log, LogClasses, LogField};
pub use directives::names as directive_names;
pub use directives::rewrite::{
    AnswerRenames, EdnsAction, EdnsData, EdnsRewrite, NameMatch, Rename, Rewrite, RewriteRule,
};
pub use directives::server::{Endpoint, Timeouts};
pub use directives::template::{RecordTemplate, Template, TemplateData, TemplateError};
pub use host_table::HostTable;
pub use inputs::read_text;
pub use loader::{Loaded, Loader, POLL_INTERVAL, SourceStatus, check, check_text};
pub use model::{Addresses, Config};
pub use pattern::Pattern;
pub use report::Report;
pub use settings::{CorefileSource, LogFormat, Settings, UpstreamChoice};
pub use values::{
    duration as parse_duration, record_type as parse_record_type,
    socket_address as parse_socket_address,
};
pub use zone::{Zone, Zones};

#[cfg(test)]
mod tests;
