//! Why one pod, or the host, is served or left to the CNI.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::verdicts::Verdict;
use crate::dataplane::PodRole;
use crate::policy::{self, Decision};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ruling {
    pub reason: Reason,
    /// The object that decided, as `Kind.group namespace/name`.
    pub object: Option<String>,
    /// A clause that says more than `reason`.
    pub detail: Option<String>,
}

/// The variants are ordered from least to most cautious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    /// Served, since policy is ignored or cannot be read at all.
    Unchecked,
    Allowed,
    ClusterDns,
    NotSelected,
    OptedOut,
    UnknownPod,
    NotHooked,
    NotRead,
    OverLimit,
    MissingRight,
    Unsure,
    Denied,
    MustSeeDns,
}

impl Reason {
    pub const ALL: [(Self, &str); 13] = [
        (Self::Unchecked, "unchecked"),
        (Self::Allowed, "allowed"),
        (Self::ClusterDns, "cluster_dns"),
        (Self::NotSelected, "not_selected"),
        (Self::OptedOut, "opted_out"),
        (Self::UnknownPod, "unknown_pod"),
        (Self::NotHooked, "not_hooked"),
        (Self::NotRead, "not_read"),
        (Self::OverLimit, "over_limit"),
        (Self::MissingRight, "missing_right"),
        (Self::Unsure, "unsure"),
        (Self::Denied, "denied"),
        (Self::MustSeeDns, "must_see_dns"),
    ];

    pub fn is_served(self) -> bool {
        self <= Self::ClusterDns
    }

    /// Whether policy was read, and keeps the pod from us.
    pub fn is_by_policy(self) -> bool {
        matches!(self, Self::Denied | Self::MustSeeDns)
    }

    /// Whether somebody has chosen that the pod is not served.
    pub fn is_by_choice(self) -> bool {
        matches!(self, Self::NotSelected | Self::OptedOut)
    }

    pub fn role(self) -> PodRole {
        self.verdict().role()
    }

    pub(super) fn verdict(self) -> Verdict {
        match self {
            Self::Unchecked | Self::Allowed => Verdict::Served,
            Self::ClusterDns => Verdict::ClusterDns,
            Self::Denied | Self::MustSeeDns => Verdict::DeniedByPolicy,
            _ => Verdict::UnknownPod,
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Ruling {
        Ruling {
            detail: Some(detail.into()),
            ..self.into()
        }
    }
}

impl From<Reason> for Ruling {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            object: None,
            detail: None,
        }
    }
}

impl From<Decision> for Ruling {
    fn from(Decision { left, object }: Decision) -> Self {
        let ruling = match left {
            None => Reason::Allowed.into(),
            Some(policy::Reason::Denied) => Reason::Denied.into(),
            Some(policy::Reason::MustSeeDns) => Reason::MustSeeDns.into(),
            Some(policy::Reason::Unsure(why)) => Reason::Unsure.because(why),
        };
        Self { object, ..ruling }
    }
}

impl Ruling {
    /// Takes the more cautious of the two.
    pub(super) fn tighten(&mut self, other: Self) {
        if other.reason > self.reason {
            *self = other;
        }
    }

    pub(super) fn about(self, object: String) -> Self {
        let object = Some(object);
        Self { object, ..self }
    }

    /// Why the pod is not served, as a clause.
    pub fn cause(&self) -> &str {
        // Only these merely add up, so that none of them denies.
        let is_standard = |object: &str| object.starts_with("NetworkPolicy.networking.k8s.io ");
        match (&self.detail, self.reason) {
            (Some(detail), _) => detail,
            (_, Reason::Denied) if self.object.as_deref().is_some_and(is_standard) => {
                "no NetworkPolicy lets it ask DNS"
            }
            (_, Reason::Denied) => "policy does not let it ask DNS",
            (_, Reason::MustSeeDns) => "the CNI must see its DNS",
            _ => "its Pod is not known yet",
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.reason {
            reason if reason.is_served() => reason.verdict().fmt(f)?,
            Reason::NotSelected => write!(f, "not selected: {}", self.cause())?,
            Reason::OptedOut => write!(f, "opted out: {}", self.cause())?,
            _ => write!(f, "left to the CNI: {}", self.cause())?,
        }
        (self.object.iter()).try_for_each(|object| write!(f, " ({object})"))
    }
}
