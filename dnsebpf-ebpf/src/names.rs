//! Deciding by its name what becomes of a query that the daemon is not ready for.

use dnsebpf_common::names::NameEntry;
use dnsebpf_common::{Outcome, Workspace};

use crate::maps;
use crate::steer::Availability;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Name {
    /// It is listed, and the workspace holds the reply.
    Answered,
    /// The fallback might deny it, so a late answer from the daemon is better.
    LeftToDaemon,
    InCluster,
    Other,
}

/// `miss` is the outcome of the look-up in the cache, which shows whether the query was parsed.
#[inline(always)]
pub fn look_up(
    workspace: &mut Workspace,
    scope: u8,
    miss: Outcome,
    availability: Availability,
) -> Name {
    if !matches!(
        miss,
        Outcome::Miss | Outcome::MissTooLarge | Outcome::MissChanged
    ) {
        return Name::Other;
    }
    let Some(entry) = maps::name_entry(workspace.name_key(scope)) else {
        return Name::Other;
    };
    let is_absent = availability == Availability::Absent;
    // Another directive may give a listed name records of other types.
    if (is_absent || workspace.asks_for_address()) && workspace.answer_listed(entry) {
        Name::Answered
    } else if !is_absent && entry.flags & NameEntry::CONFIGURED != 0 {
        Name::LeftToDaemon
    } else if entry.flags & NameEntry::IN_CLUSTER != 0 {
        Name::InCluster
    } else {
        Name::Other
    }
}
