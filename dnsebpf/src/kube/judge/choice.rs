//! Applies the selectors and the opt-out label to what policy has found.

use std::collections::HashMap;

use super::trust::Trust;
use crate::kube::findings::Findings;
use crate::kube::limits::Allowance;
use crate::kube::pods::Pod;
use crate::kube::query::{Detail, Query};
use crate::kube::resource::Kind;
use crate::kube::ruling::{Reason, Ruling};
use crate::kube::selectors::Selectors;
use crate::kube::table::{Table, WatchState, Watches};
use crate::policy::Labels;

const OPT_OUT_KEY: &str = "dnsebpf/cache";
const OPT_OUT_VALUE: &str = "false";

/// The API server matches Namespaces' labels, so that a node is sent only those that concern it.
pub struct Choice {
    selectors: Selectors,
    opted_out: Table<()>,
    /// `None` without `--namespace-selector`.
    selected: Option<Table<()>>,
}

impl Choice {
    pub fn start(watches: &Watches, selectors: &Selectors) -> Self {
        let namespaces = |selector: String| {
            let query = Query::all(Kind::Namespace).labelled(Some(&selector));
            // An earlier release's role may not list them.
            let query = query.reading(Detail::Metadata).optional();
            let allowance = Allowance::for_small_watch("Their labels choose no pod.");
            watches.table(query, allowance, |_| Some(()))
        };
        let selector = selectors.namespace_selector.as_ref();
        Self {
            selectors: selectors.clone(),
            opted_out: namespaces(opt_out_label()),
            selected: selector.map(|it| namespaces(it.to_string())),
        }
    }

    fn tables(&self) -> impl Iterator<Item = &Table<()>> {
        self.selected.iter().chain([&self.opted_out])
    }

    pub fn is_pending(&self) -> bool {
        self.tables().any(|it| it.state() == WatchState::Unknown)
    }

    pub fn missing_rights(&self) -> Vec<String> {
        (self.tables().flat_map(|it| it.rows().missing_rights())).collect()
    }

    /// `doubt` is about the watch of `pods`.
    pub fn apply(
        &self,
        findings: &mut Findings,
        pods: &[&Pod],
        doubt: Option<Ruling>,
        trust: Trust,
    ) {
        findings.selection = self.selectors.selection();
        // A Namespace that has opted out must not be served just because its list is late.
        if doubt.is_none() && self.opted_out.state() == WatchState::Unknown {
            let cause = Reason::NotRead.because("namespaces have not been listed yet");
            return findings.choose_none(&cause);
        }
        if !findings.selection.is_everyone() {
            if let Some(doubt) = doubt.or_else(|| self.doubt(trust)) {
                return findings.choose_none(&doubt);
            }
            if findings.cause_to_leave_all().is_none() {
                findings.others = Reason::NotSelected.because("its Pod is not known yet");
            }
        }
        let (on_host, clients): (Vec<&Pod>, _) = pods.iter().partition(|pod| pod.host_network);
        let exclusions = clients
            .iter()
            .map(|it| (it.full_name(), self.exclusion(it)));
        let mut exclusions = HashMap::<_, _>::from_iter(exclusions);
        for found in &mut findings.pods {
            if let Some(ruling) = exclusions.remove(&found.name).flatten() {
                found.exclude(ruling);
            }
        }
        if let Some(ruling) = self.exclusion_of_host(&on_host) {
            findings.host = ruling;
        }
    }

    fn doubt(&self, trust: Trust) -> Option<Ruling> {
        let rows = self.selected.as_ref()?.rows();
        let over_limit = || Reason::OverLimit.because("too many Namespaces match the selector");
        (trust.doubt_about(&rows)).or_else(|| (!rows.is_wholly_complete()).then(over_limit))
    }

    /// Why the pod is not chosen, if it is not.
    fn exclusion(&self, pod: &Pod) -> Option<Ruling> {
        let has_namespace = |table: &Table<()>| table.rows().get("", &pod.namespace).is_some();
        let of_pod = |ruling: Ruling| ruling.about(format!("Pod {}", pod.full_name()));
        let of_namespace = |ruling: Ruling| ruling.about(format!("Namespace {}", pod.namespace));
        let opted_out = || Reason::OptedOut.because(opt_out_label());
        let pod_selector = self.selectors.pod_selector.as_ref();
        if (pod.labels.get(OPT_OUT_KEY)).is_some_and(|value| value == OPT_OUT_VALUE) {
            Some(of_pod(opted_out()))
        } else if has_namespace(&self.opted_out) {
            Some(of_namespace(opted_out()))
        } else if self.selected.as_ref().is_some_and(|it| !has_namespace(it)) {
            let mismatch = Reason::NotSelected.because("--namespace-selector does not match");
            Some(of_namespace(mismatch))
        } else if pod_selector.is_some_and(|it| !it.matches(&pod.labels)) {
            let mismatch = Reason::NotSelected.because("--pod-selector does not match");
            Some(of_pod(mismatch))
        } else {
            None
        }
    }

    /// The host's processes and its hostNetwork Pods cannot be told apart, so all must be chosen.
    fn exclusion_of_host(&self, on_host: &[&Pod]) -> Option<Ruling> {
        let Selectors {
            namespace_selector,
            pod_selector,
        } = &self.selectors;
        let mut selectors = namespace_selector.iter().chain(pod_selector);
        if selectors.any(|selector| !selector.matches(&Labels::new())) {
            return Some(Reason::NotSelected.because("the host has no labels"));
        }
        on_host.iter().find_map(|pod| self.exclusion(pod))
    }
}

fn opt_out_label() -> String {
    format!("{OPT_OUT_KEY}={OPT_OUT_VALUE}")
}
