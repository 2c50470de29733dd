//! The form that every vendor's objects are compiled into. The short names keep it small as JSON.

use serde::{Deserialize, Serialize};

use super::condition::{Condition, Field};
use super::facts::Labels;

/// About what a label, or a step of [`Condition::size`], takes in memory besides its text.
const BYTES_PER_TERM: usize = 128;
/// A map has room for this many labels, however few it holds.
const MIN_LABEL_TERMS: usize = 6;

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
    /// Whether it asks not to isolate after all, which the CNI may be set to ignore.
    #[serde(rename = "w", skip_serializing_if = "is_default")]
    pub waives_isolation: bool,
    /// Whether any rule of its object has nodes as peers, which a CNI may refuse.
    #[serde(rename = "n", skip_serializing_if = "is_default")]
    pub has_node_peers: bool,
    #[serde(rename = "g", skip_serializing_if = "is_default")]
    pub stage: Stage,
    #[serde(rename = "r", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// What could not be read. Its subjects are then left to the CNI, whatever other objects say.
    #[serde(rename = "u", skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Egress,
    Ingress,
}

/// Which of a host's traffic a section governs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// What its own processes send and receive.
    #[default]
    Local,
    /// What it forwards for pods too.
    Forward,
    /// All of it, before Services' addresses are translated.
    PreDnat,
    /// All of it, before connections are tracked.
    Untracked,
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
    Tier(TierSpec),
    Group(Condition),
    NetworkSet {
        labels: Labels,
        addresses: Condition,
        has_domains: bool,
    },
    HostEndpoint(HostEndpoint),
    /// Queries to a Service or an address go to a pod of the object's namespace instead.
    Redirect {
        from: Condition,
        labels: Labels,
        port: Option<u16>,
    },
    /// A class of nodes whose pods are denied what no policy allows.
    StrictNodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TierSpec {
    pub order: Option<f64>,
    pub isolates: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostEndpoint {
    pub labels: Labels,
    pub is_local: bool,
    pub allows_by_default: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Policy {
    /// Stands for an object that could not be read. Every pod that it could govern is left.
    pub fn unread(why: &str) -> Self {
        Self::of(Section::leaving(&Condition::Always, why))
    }

    pub(super) fn of(sections: impl IntoIterator<Item = Section>) -> Self {
        Self {
            sections: sections.into_iter().collect(),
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
        let tests = |part: &Condition| matches!(part, Condition::Label(Field::AccountLabel(_), _));
        self.conditions().any(|condition| condition.has(&tests))
    }

    /// About how much memory it takes throughout a decision. Policies are read one at a time, but
    /// all groups and sets are at hand at once.
    pub(crate) fn bytes_in_use(&self) -> usize {
        let terms = match &self.defines {
            Some(Definition::Group(members)) => members.size(),
            Some(Definition::NetworkSet {
                labels, addresses, ..
            }) => addresses.size() + labels.len().max(MIN_LABEL_TERMS),
            _ => 0,
        };
        terms * BYTES_PER_TERM
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_sections = self.sections.iter().flat_map(|section| {
            let of_rules = section
                .rules
                .iter()
                .flat_map(|rule| [&rule.client, &rule.server]);
            of_rules.chain([&section.subject])
        });
        of_sections.chain(match &self.defines {
            Some(Definition::Group(members)) => Some(members),
            Some(Definition::NetworkSet { addresses, .. }) => Some(addresses),
            _ => None,
        })
    }
}

impl Section {
    /// Leaves the subjects to the CNI, as clients and as servers.
    pub fn leaving(subject: &Condition, why: &str) -> Vec<Self> {
        let section = |direction| Self {
            direction,
            subject: subject.clone(),
            unread: Some(why.to_owned()),
            ..Self::default()
        };
        Direction::BOTH.map(section).into()
    }

    /// Sets the rules, or records why they could not be read.
    pub fn with_rules(mut self, rules: Result<Vec<Rule>, String>) -> Self {
        match rules {
            Ok(rules) => self.rules = rules,
            Err(why) => self.unread = Some(why),
        }
        self
    }
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Egress, Self::Ingress];

    /// Chooses between two things, such as the two names that a field has.
    pub fn pick<T>(self, egress: T, ingress: T) -> T {
        match self {
            Self::Egress => egress,
            Self::Ingress => ingress,
        }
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
