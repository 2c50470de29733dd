//! The form that every vendor's objects are compiled into. The short names keep it small as JSON.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::condition::{Condition, Field};
use super::facts::Labels;

/// What decides whether a part of an object can matter on this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub dns_namespace: String,
    pub node: String,
}

/// What one object says about DNS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    #[serde(rename = "s", skip_serializing_if = "Vec::is_empty")]
    pub(super) sections: Vec<Section>,
    #[serde(rename = "d", skip_serializing_if = "Option::is_none")]
    pub(super) defines: Option<Definition>,
}

/// Rules for one direction. The first that matches decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Section {
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    pub direction: Direction,
    /// The clients that it governs, or for ingress the servers. If the object has a namespace, they
    /// must be pods of that namespace too.
    #[serde(rename = "s", skip_serializing_if = "Condition::is_always")]
    pub subject: Condition,
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub tier: Tier,
    /// Its place in the tier, lowest first. `None` is last.
    #[serde(rename = "o", skip_serializing_if = "Option::is_none")]
    pub order: Option<f64>,
    /// Whether its subjects are denied what no rule of the tier decides.
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub isolates: bool,
    #[serde(rename = "r", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// What was not understood. Its subjects are then left to the CNI, whatever other objects say.
    #[serde(rename = "u", skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Egress,
    Ingress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    Admin,
    /// The one that NetworkPolicy is in.
    #[default]
    Default,
    Baseline,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    #[serde(rename = "a", default, skip_serializing_if = "is_default")]
    pub action: Action,
    #[serde(rename = "c", default, skip_serializing_if = "Condition::is_always")]
    pub client: Condition,
    #[serde(rename = "s", default, skip_serializing_if = "Condition::is_always")]
    pub server: Condition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Action {
    #[default]
    Allow,
    Deny,
    /// Go on with the next tier.
    Pass,
    /// The CNI must see the client's DNS. This holds wherever the rule stands.
    See,
}

/// Something that policies refer to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Tier {
        order: Option<f64>,
        isolates: bool,
    },
    Group(Condition),
    NetworkSet {
        labels: Labels,
        nets: Vec<IpNet>,
        has_domains: bool,
    },
    HostEndpoint {
        labels: Labels,
        allows_by_default: bool,
    },
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Policy {
    /// Stands for an object that could not be read. Every pod that it could govern is left.
    pub fn unread(why: &str) -> Self {
        let section = |direction| Section {
            direction,
            unread: Some(why.to_owned()),
            ..Section::default()
        };
        Self::of([Direction::Egress, Direction::Ingress].map(section))
    }

    pub(super) fn of(sections: impl IntoIterator<Item = Section>) -> Self {
        let mut sections: Vec<_> = sections.into_iter().collect();
        sections.retain_mut(|section| {
            let never = Condition::Never;
            (section.rules).retain(|rule| rule.client != never && rule.server != never);
            let has_effect =
                section.isolates || !section.rules.is_empty() || section.unread.is_some();
            has_effect && section.subject != never
        });
        Self {
            sections,
            defines: None,
        }
    }

    pub(super) fn defining(definition: Definition) -> Self {
        Self {
            sections: Vec::new(),
            defines: Some(definition),
        }
    }

    /// Whether it tests the labels of service accounts, which need not be watched otherwise.
    pub fn needs_service_account_labels(&self) -> bool {
        self.tests(|field| matches!(field, Field::AccountLabel(_)))
    }

    /// Whether it tests the labels of nodes.
    pub fn needs_node_labels(&self) -> bool {
        self.tests(|field| matches!(field, Field::NodeLabel(_)))
    }

    fn tests(&self, is_wanted: fn(&Field) -> bool) -> bool {
        self.sections.iter().any(|section| {
            let mut rules = section.rules.iter();
            section.subject.tests(is_wanted)
                || rules.any(|rule| rule.client.tests(is_wanted) || rule.server.tests(is_wanted))
        })
    }
}

impl Section {
    /// Sets the rules, or records why they could not be read.
    pub fn with_rules(mut self, rules: Result<Vec<Rule>, String>) -> Self {
        match rules {
            Ok(rules) => self.rules = rules,
            Err(why) => self.unread = Some(why),
        }
        self
    }
}

impl Rule {
    /// A rule about the other end of the subject's traffic. The port is always the server's.
    pub fn new(direction: Direction, action: Action, peer: Condition, port: Condition) -> Self {
        let (client, server) = match direction {
            Direction::Egress => (Condition::Always, peer.and(port)),
            Direction::Ingress => (peer, port),
        };
        Self {
            action,
            client,
            server,
        }
    }

    pub fn must_see_dns() -> Self {
        Self {
            action: Action::See,
            client: Condition::Always,
            server: Condition::Always,
        }
    }
}
