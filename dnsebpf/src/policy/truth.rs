//! Three-valued logic.

use std::ops::Not;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Maybe(Doubt),
    Yes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    Pod,
    NamespaceLabels,
    ServiceAccount,
    NodeLabels,
    Address,
    DnsService,
    SourcePort,
    Reference,
    IdentityLabel,
    Order,
    Implementation,
    Backend,
    Complexity,
}

impl Doubt {
    pub fn clause(self) -> &'static str {
        match self {
            Self::Pod => "it depends on a Pod that is not known",
            Self::NamespaceLabels => "a namespace's labels are not known",
            Self::ServiceAccount => "a service account is not known",
            Self::NodeLabels => "a node's labels are not known",
            Self::Address => "it depends on an address that is not known",
            Self::DnsService => "cluster DNS's Service is not known",
            Self::SourcePort => "it depends on the query's source port",
            Self::Reference => "it refers to an object that is not known",
            Self::IdentityLabel => "it tests a label that Cilium may leave out of identities",
            Self::Order => "it ties with a policy that says otherwise",
            Self::Implementation => "it depends on the CNI's version or settings",
            Self::Backend => "it differs between cluster DNS's pods",
            Self::Complexity => "its policies are too many or too complex",
        }
    }
}

impl Truth {
    pub fn known(value: Option<bool>, otherwise: Doubt) -> Self {
        value.map_or(Self::Maybe(otherwise), Self::from)
    }

    pub fn and(self, other: Self) -> Self {
        self.min(other)
    }

    pub fn or(self, other: Self) -> Self {
        self.max(other)
    }

    pub fn all(truths: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::Yes;
        for truth in truths {
            all = all.and(truth);
            if all == Self::No {
                break;
            }
        }
        all
    }

    pub fn any(truths: impl IntoIterator<Item = Self>) -> Self {
        !Self::all(truths.into_iter().map(Self::not))
    }

    /// For when either of two readings may be the right one.
    pub fn or_else_doubt(self, other: Self, doubt: Doubt) -> Self {
        match self == other {
            true => self,
            false => Self::Maybe(doubt),
        }
    }

    pub fn is_possible(self) -> bool {
        self != Self::No
    }

    pub fn doubt(self) -> Option<Doubt> {
        match self {
            Self::Maybe(doubt) => Some(doubt),
            Self::No | Self::Yes => None,
        }
    }
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe(_) => self,
            Self::Yes => Self::No,
        }
    }
}
