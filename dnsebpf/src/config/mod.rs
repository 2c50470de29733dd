//! Turns Corefiles, flags and Kubernetes objects into one validated, immutable [`Config`].
//!
//! [`Settings`] holds the flags, and [`Cluster`] what the Kubernetes API says. [`Loader`] takes
//! both, and each of its loads goes through these steps:
//!
//! 1. `syntax` turns the Corefile into a tree of words, with imports and variables expanded.
//! 2. `servers` and `directives` turn that tree into typed [`Block`]s.
//! 3. `merge` adds the [`Fragment`]s, which are pieces of configuration from ConfigMaps. It leaves
//!    to cluster DNS those that `coredns` finds imported there, for the names that go there.
//! 4. `fingerprint` gives each block the digest that decides which cached answers survive.
//! 5. `addresses` decides which addresses are steered, and where the fallback leads.
//!
//! `load` runs the steps. The Corefile and each fragment is a *source*. A source with an error is
//! *set aside*: its errors go into a [`Report`], and its last good version is used instead.
//!
//! `memory` bounds what a configuration takes once it runs, and `interner` shares the parts that a
//! reload leaves unchanged. `provenance` records where each part was written. `tls` reads the
//! certificates that a configuration names.
//!
//! Loading blocks on I/O, so reloads run on a thread of their own. It reads files (`inputs`), lists
//! the host's interfaces (`addresses` and `bind`), and sends DNS queries for upstreams that are
//! given by name (`lookup`). It also writes two files: the last good sources (`saved`) and
//! node-cache's filled-in template (`rendered`). [`check`] sends and writes nothing.
//!
//! The fuzzers include this directory by path, so of the rest of the crate it may use only
//! `own_socket`, `state` and `version`.

mod addresses;
mod block;
mod built_in;
mod cluster;
mod cluster_domain;
mod context;
mod coredns;
mod destinations;
mod directives;
mod extension;
mod facts;
mod fingerprint;
mod force_tcp;
pub(crate) mod host_root;
mod hosts;
mod inputs;
mod interner;
mod kube_dns;
mod label_selector;
mod load;
mod loader;
mod lookup;
mod memory;
mod merge;
mod model;
mod overrides;
mod pattern;
mod pattern_budget;
mod proposal;
mod provenance;
mod re2;
mod record_types;
mod rendered;
mod report;
pub mod resolv_conf;
mod saved;
mod second_rewrites;
mod servers;
mod settings;
mod slips;
mod source;
mod syntax;
mod tls;
mod values;
mod version;
pub(crate) mod web;
mod zone;

pub use addresses::is_link_local;
pub use block::{Block, Key};
pub(crate) use built_in::relay_block;
pub(crate) use cluster::ApiFacts;
pub use cluster::{Cluster, Fragment, FragmentKind};
pub(crate) use cluster_domain::learn_cluster_domain;
pub(crate) use directives::cache::StaleOptions;
pub use directives::cache::{Cache, CacheLimits, Prefetch, ServeStale, StaleMode};
pub(crate) use directives::dnstap::{Dnstap, DnstapEndpoint, DnstapSocket};
pub(crate) use directives::forward::{AddedOptions, Doh, DohMethod};
pub use directives::forward::{
    Forward, HealthCheck, Policy, Tls, Transport, Upstream, UpstreamOrigin,
};
pub use directives::hosts::Hosts;
pub(crate) use directives::kubernetes::ExtraNames;
pub use directives::kubernetes::{Kubeconfig, Kubernetes, PodMode};
pub(crate) use directives::local::hostname;
pub use directives::local::{Chaos, Dns64, LoadBalance};
pub use directives::logging::{Consolidate, Errors, Log, LogClasses, LogField};
pub(crate) use directives::logging::{PodField, ReplyField};
pub use directives::names as directive_names;
pub use directives::rewrite::{
    AnswerRenames, EdnsAction, EdnsData, EdnsRewrite, NameMatch, Rename, Rewrite, RewriteRule,
};
pub use directives::server::{Endpoint, Timeouts};
pub(crate) use directives::template::{
    Budget as TemplateBudget, QueryFacts, Variables as TemplateVariables,
};
pub use directives::template::{RecordTemplate, Template, TemplateData, TemplateError};
pub(crate) use hosts::Listing;
pub use hosts::{HostTable, HostsAnswer};
pub use inputs::read_text;
pub(crate) use label_selector::LabelSelector;
pub use loader::{Loaded, Loader, POLL_INTERVAL, SourceStatus, check, check_text};
pub(crate) use memory::{MAX_METERED_UPSTREAMS, MAX_METERED_ZONES};
pub use model::{Addresses, Config};
pub use pattern::Pattern;
pub(crate) use proposal::Proposal;
pub(crate) use provenance::{Applied, Citation, Provenance};
pub(crate) use report::LeftToClusterDns;
pub use report::Report;
pub use settings::{CorefileSource, LogFormat, Settings, UpstreamChoice};
pub(crate) use tls::TlsFiles;
pub use values::{
    duration as parse_duration, record_type as parse_record_type,
    socket_address as parse_socket_address,
};
pub(crate) use version::{Objection, Objections, Version};
pub use zone::{Zone, Zones};

/// Frees what still records the shared parts of configurations that have been dropped.
pub(crate) fn forget_unused() {
    block::SHARED.forget_unused();
    extension::forget_unused();
    hosts::forget_unused();
    pattern::SHARED.forget_unused();
    source::TEXTS.forget_unused();
}

#[cfg(test)]
mod tests;
