//! A condition on one end of a query: the client, or a server of cluster DNS.
//!
//! The constructors fold constants, so a rule that cannot concern DNS over UDP comes out as
//! [`Condition::Never`] and is not kept.

use std::ops::Not;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::truth::Doubt;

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

    pub fn tests(&self, is_wanted: fn(&Field) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.tests(is_wanted)),
            Self::Not(part) => part.tests(is_wanted),
            Self::Label(field, _) => is_wanted(field),
            _ => false,
        }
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
