//! What becomes of a pod, and why.

use super::truth::Truth;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// Why the pod is left to the CNI. `None` if it is served.
    pub left: Option<Reason>,
    /// The object that decided, as `Kind.group namespace/name`. `None` if no one object did.
    pub object: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Egress policy denies the query, or the DNS pods' ingress policy does.
    Denied,
    /// A rule goes by domain names, or asks for DNS to be visible.
    MustSeeDns,
    /// With the cause, as a clause such as "a namespace's labels are not known".
    Unsure(String),
}

impl Decision {
    pub fn is_served(&self) -> bool {
        self.left.is_none()
    }

    pub(super) fn unsure(why: impl Into<String>) -> Self {
        Self {
            left: Some(Reason::Unsure(why.into())),
            object: None,
        }
    }

    /// A denial, or the doubt about one, that a setting brings.
    pub(super) fn denied_if(denies: Truth, setting: &str) -> Self {
        let left = match denies {
            Truth::No => return Self::default(),
            Truth::Maybe(doubt) => Reason::Unsure(doubt.clause().into()),
            Truth::Yes => Reason::Denied,
        };
        Self {
            left: Some(left),
            object: Some(setting.to_owned()),
        }
    }

    pub(super) fn about(mut self, object: &str) -> Self {
        self.object = Some(object.to_owned());
        self
    }

    /// Of two decisions that both apply, the one that holds and says most.
    pub(super) fn and(self, other: Self) -> Self {
        let weight = |decision: &Self| match decision.left {
            None => u8::from(decision.object.is_some()),
            Some(Reason::Unsure(_)) => 2,
            Some(Reason::Denied) => 3,
            Some(Reason::MustSeeDns) => 4,
        };
        match weight(&other) > weight(&self) {
            true => other,
            false => self,
        }
    }
}
