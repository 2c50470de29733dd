//! Adds up what the sections say about one client's queries to one server.
//!
//! Sections come in any order, and none is kept. It is enough to know, for each tier, the first
//! section that may deny, the first that may pass, and the first that surely decides.

use std::rc::Rc;

use super::decision::{Decision, Reason};
use super::form::{Action, Direction, Section};
use super::truth::{Doubt, Truth};

/// Where a CNI puts a section. Sections of equal rank apply in an order that is not defined.
#[derive(Clone, Default)]
pub struct Place {
    pub tier: Rank,
    pub rank: Rank,
    /// Whether the tier lets its sections isolate their subjects.
    pub may_isolate: bool,
}

/// Compared by the numbers first, and then by the name.
#[derive(Clone, Default, PartialEq, PartialOrd)]
pub struct Rank(pub [f64; 2], pub String);

/// A section's place, and the object that it is from.
pub struct Origin {
    pub place: Place,
    pub object: Option<String>,
}

#[derive(Clone)]
struct Mark {
    origin: Rc<Origin>,
    doubt: Option<Doubt>,
}

/// The first section to do each thing in one tier.
#[derive(Clone)]
struct TierTally {
    direction: Direction,
    /// Any section of the tier.
    member: Rc<Origin>,
    allows: Option<Mark>,
    denies: Option<Mark>,
    passes: Option<Mark>,
    surely_decides: Option<Mark>,
    isolates: Option<Mark>,
}

#[derive(Clone, Default)]
pub struct Tally {
    tiers: Vec<TierTally>,
    /// What holds whatever the order.
    regardless: Decision,
}

impl Mark {
    fn rank(&self) -> &Rank {
        &self.origin.place.rank
    }

    fn keep_if_first(self, first: &mut Option<Self>) {
        let key = |mark: &Self| mark.doubt.is_some();
        if (first.as_ref())
            .is_none_or(|first| (self.rank(), key(&self)) < (first.rank(), key(first)))
        {
            *first = Some(self);
        }
    }

    fn decision(&self, reason: Reason) -> Decision {
        let unsure = self
            .doubt
            .map(|doubt| Reason::Unsure(doubt.clause().into()));
        Decision {
            left: Some(unsure.unwrap_or(reason)),
            object: self.origin.object.clone(),
        }
    }
}

impl Tally {
    /// Counts a section that `applies`, given whether each of its rules matches.
    pub fn add(
        &mut self,
        origin: &Rc<Origin>,
        section: &Section,
        applies: Truth,
        matches: impl Iterator<Item = Truth>,
    ) {
        let mark = |truth: Truth| Mark {
            origin: origin.clone(),
            doubt: applies.and(truth).doubt(),
        };
        if let Some(why) = &section.unread {
            self.note(Decision {
                object: origin.object.clone(),
                ..Decision::unsure(why)
            });
        }
        // Given that the section applies, whether a query gets as far as the next rule.
        let mut is_undecided = Truth::Yes;
        for (rule, matches) in section.rules.iter().zip(matches) {
            let decides = is_undecided.and(matches);
            let first = match rule.action {
                Action::See if matches.is_possible() => {
                    self.note(mark(matches).decision(Reason::MustSeeDns));
                    continue;
                }
                Action::See => continue,
                _ if !decides.is_possible() => continue,
                Action::Allow => &mut self.tier(origin, section).allows,
                Action::Deny => &mut self.tier(origin, section).denies,
                Action::Pass => &mut self.tier(origin, section).passes,
            };
            mark(decides).keep_if_first(first);
            is_undecided = is_undecided.and(!matches);
        }
        if is_undecided.is_possible() {
            if section.isolates && origin.place.may_isolate {
                let first = &mut self.tier(origin, section).isolates;
                if first.as_ref().is_none_or(|first| first.doubt.is_some()) {
                    *first = Some(mark(Truth::Yes));
                }
            }
        } else if applies == Truth::Yes {
            mark(Truth::Yes).keep_if_first(&mut self.tier(origin, section).surely_decides);
        }
    }

    fn note(&mut self, decision: Decision) {
        self.regardless = std::mem::take(&mut self.regardless).and(decision);
    }

    fn tier(&mut self, origin: &Rc<Origin>, section: &Section) -> &mut TierTally {
        let rank = &origin.place.tier;
        let is_it =
            |tier: &TierTally| tier.direction == section.direction && tier.position() == rank;
        let index = self.tiers.iter().position(is_it).unwrap_or_else(|| {
            let index = self.tiers.partition_point(|tier| tier.position() < rank);
            let tier = TierTally {
                direction: section.direction,
                member: origin.clone(),
                allows: None,
                denies: None,
                passes: None,
                surely_decides: None,
                isolates: None,
            };
            self.tiers.insert(index, tier);
            index
        });
        &mut self.tiers[index]
    }

    pub fn decision(&self) -> Decision {
        let [egress, ingress] = [Direction::Egress, Direction::Ingress].map(|d| self.walk(d));
        self.regardless.clone().and(egress).and(ingress)
    }

    /// Follows every path that a query could take through the tiers, until one ends in a denial.
    fn walk(&self, direction: Direction) -> Decision {
        // A section that may have let the query through already.
        let mut allowed: Option<&Mark> = None;
        for tier in self.tiers.iter().filter(|tier| tier.direction == direction) {
            let (allows, passes) = (tier.reached(&tier.allows), tier.reached(&tier.passes));
            let denies = tier.reached(&tier.denies);
            let isolates = tier
                .isolates
                .as_ref()
                .filter(|_| tier.surely_decides.is_none());
            if let Some(denial) = denies.or(isolates) {
                let precedes = |mark: &&Mark| denies.is_none() || mark.rank() <= denial.rank();
                let escape = allowed
                    .or(allows.filter(precedes))
                    .or(passes.filter(precedes));
                return match escape.filter(|_| denial.doubt.is_none()) {
                    Some(escape) => escape.decision(Reason::Unsure(Doubt::Order.clause().into())),
                    None => denial.decision(Reason::Denied),
                };
            }
            allowed = allows.or(allowed);
            if tier.surely_decides.is_some() && passes.is_none() {
                allowed = tier.surely_decides.as_ref();
                break;
            }
        }
        Decision {
            left: None,
            object: allowed.and_then(|mark| mark.origin.object.clone()),
        }
    }
}

impl TierTally {
    fn position(&self) -> &Rank {
        &self.member.place.tier
    }

    fn reached<'a>(&self, mark: &'a Option<Mark>) -> Option<&'a Mark> {
        let last = self.surely_decides.as_ref();
        (mark.as_ref()).filter(|mark| last.is_none_or(|last| mark.rank() <= last.rank()))
    }
}
