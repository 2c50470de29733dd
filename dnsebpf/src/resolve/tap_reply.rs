//! Tells the operator's tools where a reply came from.

use super::{Plugin, Response, Route};
use crate::observe::cause::{Cause, SILENT_CLUSTER_DNS};
use crate::observe::{Transaction, tap};

#[inline]
pub(super) fn tap_reply(
    route: Option<&Route>,
    transaction: &Transaction,
    response: &Response,
    is_handed_back: bool,
) {
    let cause = || {
        let obstacle = transaction.query.obstacle_to_relaying();
        if let Some(error) = response.error.as_deref().or(obstacle) {
            return Cause::error(error);
        }
        match response.made_by() {
            _ if route.is_none() => Cause::NoBlock,
            // An expired answer or a backup upstream's, where pods can still get the real one.
            _ if is_handed_back && response.is_definite() => Cause::error(SILENT_CLUSTER_DNS),
            Some(Plugin::Forward) => Cause::Upstream(response.answer.upstream()),
            Some(Plugin::Cache) => Cause::Cache,
            Some(Plugin::Admission) => Cause::OverShare,
            // No directive saw it.
            _ if response.plugin.is_empty() => Cause::error("its version of EDNS is unknown"),
            _ => Cause::Directive(response.plugin),
        }
    };
    let details = tap::Details {
        outcome: Plugin::outcome(response.made_by()),
        is_handed_back,
        answer: &|| Some(response.answer.clone()),
        cause: &cause,
    };
    tap::record(transaction, &details);
}
