//! A condition on one end of a query: the client, or a server of cluster DNS.
//!
//! The constructors fold constants, so a rule that cannot concern DNS over UDP comes out as
//! [`Condition::Never`] and is not kept.

use std::ops::Not;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use super::meter::Meter;
use super::truth::{Doubt, Truth};

pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Always,
    Never,
    Unknown(Doubt),
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    IsPod,
    IsNode,
    #[serde(rename = "L")]
    Label(Field, Comparison),
    Net(IpNet),
    /// The first and the last of a range of UDP ports.
    Ports(u16, u16),
    PortName(String),
    /// The endpoint's namespace has this label, with the value that cluster DNS's namespace has.
    SharesNamespaceLabel(String),
    /// The endpoint is in the group with this namespace and name.
    Group(String, String),
    /// The endpoint's address belongs to a pod or a set of addresses that meets the condition.
    #[serde(rename = "S")]
    Selects(Box<Self>),
    /// A set of domain names meets the condition.
    #[serde(rename = "D")]
    SelectsDomains(Box<Self>),
}

/// A text that an endpoint may have. The short names keep stored policies small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Field {
    #[serde(rename = "P")]
    PodLabel(String),
    #[serde(rename = "N")]
    NamespaceLabel(String),
    #[serde(rename = "A")]
    AccountLabel(String),
    NodeLabel(String),
    #[serde(rename = "NS")]
    Namespace,
    #[serde(rename = "SA")]
    Account,
    /// The name of the Service that the endpoint is a backend of.
    Service,
    ServiceLabel(String),
    /// A setting of the CNI, which is the same for every endpoint.
    Setting(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Comparison {
    Exists,
    In(Vec<String>),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

impl Field {
    pub fn namespace_label(key: &str) -> Self {
        match key {
            NAMESPACE_NAME_LABEL => Self::Namespace,
            _ => Self::NamespaceLabel(key.to_owned()),
        }
    }

    pub fn is(self, value: &str) -> Condition {
        Condition::Label(self, Comparison::In(vec![value.to_owned()]))
    }
}

impl Comparison {
    pub fn holds_for(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| match self {
            Self::Exists => true,
            Self::In(values) => values.iter().any(|listed| listed == value),
            Self::Contains(part) => value.contains(part),
            Self::StartsWith(part) => value.starts_with(part),
            Self::EndsWith(part) => value.ends_with(part),
        })
    }
}

impl Condition {
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Always => {}
                Self::Never => return Self::Never,
                Self::All(parts) => kept.extend(parts),
                part => kept.push(part),
            }
        }
        match kept.len() {
            0 | 1 => kept.pop().unwrap_or(Self::Always),
            _ => Self::All(kept),
        }
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Never => {}
                Self::Always => return Self::Always,
                Self::Any(parts) => kept.extend(parts),
                part => kept.push(part),
            }
        }
        match kept.len() {
            0 | 1 => kept.pop().unwrap_or(Self::Never),
            _ => Self::Any(kept),
        }
    }

    /// In most rules, a list that is empty matches everything.
    pub fn any_if_listed(parts: Vec<Self>) -> Self {
        match parts.is_empty() {
            true => Self::Always,
            false => Self::any(parts),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    pub fn is_always(&self) -> bool {
        *self == Self::Always
    }

    pub fn or(self, other: Self) -> Self {
        Self::any([self, other])
    }

    pub fn every_ipv4() -> Self {
        Self::Net(Ipv4Net::default().into())
    }

    pub fn every_ipv6() -> Self {
        Self::Net(Ipv6Net::default().into())
    }

    /// A list of addresses that we do not have.
    pub fn unknown_addresses() -> Self {
        Self::Unknown(Doubt::Reference).and(Self::every_ipv4().or(Self::every_ipv6()))
    }

    /// Works out the logic, and asks `test` about all else.
    pub fn holds(&self, meter: &Meter, test: &dyn Fn(&Self) -> Truth) -> Truth {
        if !meter.spend(self.own_size()) {
            return Truth::Maybe(Doubt::Complexity);
        }
        let each = |part: &Self| part.holds(meter, test);
        match self {
            Self::Always => Truth::Yes,
            Self::Never => Truth::No,
            Self::Unknown(doubt) => Truth::Maybe(*doubt),
            Self::All(parts) => Truth::all(parts.iter().map(each)),
            Self::Any(parts) => Truth::any(parts.iter().map(each)),
            Self::Not(part) => !each(part),
            leaf => test(leaf),
        }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) => parts,
            Self::Not(part) | Self::Selects(part) | Self::SelectsDomains(part) => {
                std::slice::from_ref(part)
            }
            _ => &[],
        }
    }

    /// Whether this or any part of it is wanted.
    pub fn has(&self, is_wanted: &dyn Fn(&Self) -> bool) -> bool {
        is_wanted(self) || self.parts().iter().any(|part| part.has(is_wanted))
    }

    /// The most steps that one evaluation takes, apart from what it refers to.
    pub fn size(&self) -> usize {
        self.own_size() + self.parts().iter().map(Self::size).sum::<usize>()
    }

    fn own_size(&self) -> usize {
        match self {
            Self::Label(_, Comparison::In(values)) => 1 + values.len() / 2,
            _ => 1,
        }
    }

    /// Applies `change` to the parts of the logic and then to the whole, and folds constants again.
    pub fn rewritten(self, change: &dyn Fn(Self) -> Self) -> Self {
        let each = |part: Self| part.rewritten(change);
        change(match self {
            Self::All(parts) => Self::all(parts.into_iter().map(each)),
            Self::Any(parts) => Self::any(parts.into_iter().map(each)),
            Self::Not(part) => !each(*part),
            leaf => leaf,
        })
    }
}

impl From<bool> for Condition {
    fn from(value: bool) -> Self {
        if value { Self::Always } else { Self::Never }
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Always => Self::Never,
            Self::Never => Self::Always,
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }
}
