//! Problems with the Kubernetes API.

use indexmap::{IndexMap, IndexSet};

use super::wording::listed;
use crate::admin::status::Problem;
use crate::kube::{self, FailingWatch};

pub const FAILING: &str = "kubernetes_api";
pub const OVER_LIMIT: &str = "kubernetes_limit";

pub fn problems() -> impl Iterator<Item = Problem> {
    let over_limit = kube::over_limit().into_iter().map(|message| {
        Problem::new(
            OVER_LIMIT,
            message,
            "Delete or shrink objects there. Policies and the kubernetes directive also get more \
             room from a higher --memory-limit.",
        )
    });
    of_watches(kube::failing_watches()).chain(over_limit)
}

/// An outage is one problem, whichever way each watch noticed it. A refusal has its own cause.
fn of_watches(failing: Vec<FailingWatch>) -> impl Iterator<Item = Problem> {
    let mut by_cause = IndexMap::<_, (String, IndexSet<String>)>::new();
    for it in failing {
        let cause = by_cause.entry(it.refused.then(|| it.error.clone()));
        let (_, watches) = cause.or_insert((it.error, IndexSet::new()));
        watches.insert(it.watch);
    }
    by_cause.into_iter().map(|(refusal, (error, watches))| {
        let (what, remedy) = match (refusal, watches.len()) {
            (Some(_), _) => (listed(watches), "Check this pod's RBAC."),
            (None, 1) => (listed(watches), "Check the API server."),
            (None, _) => ("the Kubernetes API".to_owned(), "Check the API server."),
        };
        Problem::new(
            FAILING,
            format!("Cannot watch {what}: {error}"),
            format!("{remedy} What was last read still applies."),
        )
    })
}
