//! `kubernetes [ZONES...]`

use std::path::PathBuf;
use std::time::Duration;

use super::args::{Args, Table, set};
use crate::config::context::WrittenFor;
use crate::config::report::Parsed;
use crate::config::values::{choice, duration, seconds, text};
use crate::config::{Block, LabelSelector, Tls, Zone, Zones};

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
    /// The namespaces to answer for. Empty means all.
    pub namespaces: Vec<String>,
    /// Label selectors, in the API's syntax.
    pub namespace_labels: Option<String>,
    pub labels: Option<String>,
    pub endpoint_pod_names: bool,
    pub no_endpoints: bool,
    pub ignore_empty_service: bool,
    /// For how long after the start a query may wait for the API to be read.
    pub startup_timeout: Duration,
}

/// The options that add names to those of the DNS specification.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExtraNames {
    /// Headless Services have a name for each topology zone.
    pub zonal: bool,
    /// The zones whose Services are ServiceImports.
    pub multicluster: Zones,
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

const POD_MODES: &[(&str, PodMode)] = &[
    ("disabled", PodMode::Disabled),
    ("insecure", PodMode::Insecure),
    ("verified", PodMode::Verified),
];
const ONLY_WATCHES: &str = "dnsebpf makes one list and one watch for each kind of object";

const OPTIONS: Table<Kubernetes> = &[
    ("apiserver_burst", |_, args| args.no_effect(ONLY_WATCHES)),
    ("apiserver_max_inflight", |_, args| {
        args.no_effect(ONLY_WATCHES)
    }),
    ("apiserver_qps", |_, args| args.no_effect(ONLY_WATCHES)),
    ("endpoint", |kubernetes, args| {
        args.require_trust("choose the API server")?;
        kubernetes.endpoint = Some(args.value("a URL", text)?);
        args.ignore_rest();
        Ok(())
    }),
    ("endpoint_pod_names", |kubernetes, _| {
        set(&mut kubernetes.endpoint_pod_names, true)
    }),
    ("fallthrough", |kubernetes, args| {
        set(&mut kubernetes.fallthrough, args.zones_or(Zones::all()))
    }),
    ("ignore", |kubernetes, args| {
        let ignore = args.optional(choice(&[("empty_service", ())]))?;
        kubernetes.ignore_empty_service |= ignore.is_some();
        args.ignore_rest();
        Ok(())
    }),
    ("kubeconfig", |kubernetes, args| {
        let kubeconfig = Kubeconfig {
            path: args.path("a file")?,
            context: args.optional(text)?,
        };
        set(&mut kubernetes.kubeconfig, Some(kubeconfig))
    }),
    ("labels", |kubernetes, args| {
        set(&mut kubernetes.labels, selector(args)?)
    }),
    ("multicluster", |kubernetes, args| {
        let zones = args.zones_or(Zones::default());
        if let Some(other) = zones.0.iter().find(|it| !kubernetes.zones.0.contains(it)) {
            let message = format!("{other} is not one of the zones of `kubernetes`");
            return Err(args.name.problem(message));
        }
        let names = &mut args.cx.extension.borrow_mut().extra_names;
        set(&mut names.multicluster, zones)
    }),
    ("namespace_labels", |kubernetes, args| {
        set(&mut kubernetes.namespace_labels, selector(args)?)
    }),
    ("namespaces", |kubernetes, args| {
        kubernetes
            .namespaces
            .extend(args.at_least_one("a namespace", |word| Ok(word.to_lowercase()))?);
        Ok(())
    }),
    ("noendpoints", |kubernetes, _| {
        set(&mut kubernetes.no_endpoints, true)
    }),
    ("pods", |kubernetes, args| {
        set(
            &mut kubernetes.pods,
            args.value("a mode", choice(POD_MODES))?,
        )
    }),
    ("startup_timeout", |kubernetes, args| {
        kubernetes.startup_timeout = args.value("a duration", duration)?;
        args.ignore_rest();
        Ok(())
    }),
    ("tls", |kubernetes, args| {
        set(&mut kubernetes.tls, Tls::parse(args)?)
    }),
    ("ttl", |kubernetes, args| {
        kubernetes.ttl = args.value("a TTL", seconds(0..=3600))?;
        args.ignore_rest();
        Ok(())
    }),
    ("upstream", |_, args| {
        args.no_effect("CNAME targets are always resolved through this server")
    }),
    ("zonal", |_, args| {
        set(&mut args.cx.extension.borrow_mut().extra_names.zonal, true)
    }),
];

pub(super) fn parse(block: &mut Block, args: &mut Args) -> Parsed {
    let mut kubernetes = Kubernetes {
        zones: args.zones(),
        ..Kubernetes::default()
    };
    args.options(&mut kubernetes, OPTIONS);
    if !kubernetes.namespaces.is_empty() && kubernetes.namespace_labels.is_some() {
        return Err(args
            .name
            .problem("`namespaces` and `namespace_labels` cannot both be set"));
    }
    if kubernetes.no_endpoints && args.cx.extension.borrow().extra_names.zonal {
        return Err(args
            .name
            .problem("`zonal` needs the endpoints: remove `noendpoints`"));
    }
    if kubernetes.zones.0.iter().all(Zone::is_reverse) && !kubernetes.zones.0.is_empty() {
        return Err(args
            .name
            .problem("name the cluster's domain too, for PTR records to point into"));
    }
    if kubernetes.endpoint.is_none() && kubernetes.tls != Tls::default() {
        args.cx
            .warn(args.name.problem("`tls` has no effect without `endpoint`"));
    }
    if args.cx.written_for != WrittenFor::ThisNode {
        require_rights(&kubernetes, args)?;
    }
    set(&mut block.kubernetes, Some(kubernetes))
}

fn require_rights(kubernetes: &Kubernetes, args: &Args) -> Parsed {
    let is_needed = |resource: &&str| match *resource {
        "endpointslices" => !kubernetes.no_endpoints,
        "pods" => kubernetes.pods == PodMode::Verified,
        _ => true,
    };
    let forbidden = args.cx.facts.api.forbidden.iter().map(String::as_str);
    let lacking: Vec<&str> = forbidden.filter(is_needed).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(args.name.problem(format!(
        "`kubernetes` needs to list and watch {} in the whole cluster, which is forbidden to \
         dnsebpf: the chart's rbac.kubernetesDirective allows it",
        lacking.join(", ")
    )))
}

fn selector(args: &mut Args) -> Parsed<Option<String>> {
    let selector = args.at_least_one("a label selector", text)?.join(" ");
    if !selector.trim().is_empty()
        && let Err(cause) = selector.parse::<LabelSelector>()
    {
        let problem = args
            .name
            .problem(format!("the label selector is wrong: {cause}"));
        // Release 0.1.0 took any text, and what it saved must load.
        if !args.cx.is_last_good {
            return Err(problem);
        }
        args.cx.warn(problem);
    }
    Ok(Some(selector))
}
