//! From Corefile text to one validated, immutable [`Config`].

mod block;
mod directives;
mod model;
mod pattern;
mod settings;
mod zone;

pub use block::{Block, Key};
pub use directives::cache::{Cache, CacheLimits, Prefetch, ServeStale, StaleMode};
pub use directives::forward::{
    Forward, HealthCheck, Policy, Tls, Transport, Upstream, UpstreamOrigin,
};
pub use directives::kubernetes::{Kubeconfig, Kubernetes, PodMode};
pub use directives::logging::{Consolidate, Errors, Log, LogClasses};
pub use directives::server::{Endpoint, Timeouts};
pub use model::{Addresses, Config};
pub use pattern::Pattern;
pub use settings::{CorefileSource, LogFormat, Settings, UpstreamChoice};
pub use zone::{Zone, Zones};
