//! The handlers whose responses are treated differently from others'.

use crate::cache::Source;
use crate::observe::Outcome;

/// CoreDNS calls the code behind a directive a plugin, and its metrics have a label of that name.
/// Handlers and responses carry the label as a string, which is released API. Only
/// [`Self::from_label`] reads it: code that acts on who answered matches on this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plugin {
    Cache,
    Forward,
    /// Not a directive: it refuses a client that has used up its share.
    Admission,
    Template,
    Hosts,
    Kubernetes,
}

impl Plugin {
    const ALL: [Self; 6] = [
        Self::Cache,
        Self::Forward,
        Self::Admission,
        Self::Template,
        Self::Hosts,
        Self::Kubernetes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cache => Source::Cache.name(),
            Self::Forward => "forward",
            Self::Admission => "admission",
            Self::Template => Source::Template.name(),
            Self::Hosts => Source::Hosts.name(),
            Self::Kubernetes => Source::Kubernetes.name(),
        }
    }

    /// `None` for the label of any other handler.
    pub fn from_label(label: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|plugin| plugin.name() == label)
    }

    /// The source to store its answers under. `None` for `forward` and for refusals.
    pub fn source(self) -> Option<Source> {
        match self {
            Self::Cache => Some(Source::Cache),
            Self::Template => Some(Source::Template),
            Self::Hosts => Some(Source::Hosts),
            Self::Kubernetes => Some(Source::Kubernetes),
            Self::Forward | Self::Admission => None,
        }
    }

    /// How `top`, `trace` and `status` count a response that `plugin` made.
    pub fn outcome(plugin: Option<Self>) -> Outcome {
        match plugin {
            Some(Self::Cache) => Outcome::Hit,
            Some(Self::Forward) => Outcome::Miss,
            Some(Self::Admission) => Outcome::Shed,
            Some(Self::Template | Self::Hosts | Self::Kubernetes) | None => Outcome::Local,
        }
    }
}
