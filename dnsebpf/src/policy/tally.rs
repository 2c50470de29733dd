//! Adds up what the sections of one direction say about one client's queries.
//!
//! Sections come in any order, and none is kept. It is enough to know, for each tier, the first
//! section that may deny, the first that may pass, and the first that surely decides.

use std::cmp::Ordering;
use std::rc::Rc;

use super::decision::{Decision, Reason};
use super::form::{Action, Section};
use super::truth::{Doubt, Truth};

/// Where a CNI puts a section.
#[derive(Clone, Default)]
pub struct Place {
    pub tier: Rank,
    pub rank: Rank,
    /// Whether the section's subjects are denied what no rule of the tier decides.
    pub isolates: bool,
}

/// Sections apply by their numbers, and within one series by their names. Beyond that they tie, and
/// either may come first.
#[derive(Clone, Default, PartialEq, PartialOrd)]
pub struct Rank {
    pub numbers: [f64; 2],
    pub series: u8,
    pub name: String,
}

/// A section's place, and the object that it is from.
pub struct Origin {
    pub place: Place,
    pub object: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    May(Action),
    SurelyDecides,
    Isolates,
}

struct Mark {
    effect: Effect,
    origin: Rc<Origin>,
    doubt: Option<Doubt>,
}

/// The first section of each series to have each effect in one tier. It is never empty.
struct TierTally(Vec<Mark>);

#[derive(Default)]
pub struct Tally {
    tiers: Vec<TierTally>,
    /// What holds whatever the order.
    regardless: Decision,
    /// Whether an object of the reading's own vendor allows the query.
    pub has_vendor_allow: bool,
}

impl Rank {
    /// `None` is last.
    pub fn at(order: Option<f64>) -> Self {
        Self {
            numbers: [order.unwrap_or(f64::INFINITY), 0.0],
            ..Self::default()
        }
    }

    fn surely_precedes(&self, other: &Self) -> bool {
        // Calico's versions disagree on whether "a" or "a-b" comes first.
        let rest = other.name.strip_prefix(&self.name);
        self.numbers < other.numbers
            || ((self.numbers, self.series) == (other.numbers, other.series)
                && self.name < other.name
                && !rest.is_some_and(|rest| rest.starts_with(['-', '.'])))
    }
}

impl Mark {
    fn rank(&self) -> &Rank {
        &self.origin.place.rank
    }

    /// The lowest is kept. Isolation has no order, so there a sure one says most.
    fn key(&self) -> (bool, &Rank, bool) {
        let is_doubtful = self.doubt.is_some();
        (
            is_doubtful && self.effect == Effect::Isolates,
            self.rank(),
            is_doubtful,
        )
    }
}

fn leave(origin: &Origin, doubt: Option<Doubt>, otherwise: Reason) -> Decision {
    let unsure = doubt.map(|doubt| Reason::Unsure(doubt.clause().into()));
    Decision {
        left: Some(unsure.unwrap_or(otherwise)),
        object: Some(origin.object.clone()),
    }
}

impl Tally {
    /// Counts a section that `applies`, given whether each of its rules matches. Returns whether the
    /// section surely allows the query, if it gets that far.
    pub fn add(
        &mut self,
        origin: &Rc<Origin>,
        section: &Section,
        applies: Truth,
        matches: impl Iterator<Item = Truth>,
    ) -> bool {
        if let Some(why) = &section.unread {
            self.note_unsure(why, &origin.object);
        }
        let mark = |effect, truth: Truth| Mark {
            effect,
            origin: origin.clone(),
            doubt: applies.and(truth).doubt(),
        };
        // Given that the section applies, whether a query gets as far as the next rule.
        let mut is_undecided = Truth::Yes;
        let mut only_allows = true;
        for (rule, matches) in section.rules.iter().zip(matches) {
            let decides = is_undecided.and(matches);
            if rule.action == Action::See {
                self.note_must_see(origin, applies.and(matches));
            } else if decides.is_possible() {
                self.keep_if_first(mark(Effect::May(rule.action), decides));
                is_undecided = is_undecided.and(!matches);
                only_allows &= rule.action == Action::Allow;
            }
        }
        let surely_decides = applies == Truth::Yes && is_undecided == Truth::No;
        if surely_decides {
            self.keep_if_first(mark(Effect::SurelyDecides, Truth::Yes));
        } else if is_undecided.is_possible() && origin.place.isolates {
            self.keep_if_first(mark(Effect::Isolates, Truth::Yes));
        }
        surely_decides && only_allows
    }

    pub fn note_unsure(&mut self, why: &str, object: &str) {
        if self.regardless.is_served() {
            self.regardless = Decision::unsure(why).about(object);
        }
    }

    fn note_must_see(&mut self, origin: &Origin, sees: Truth) {
        let says_more = match sees {
            Truth::No => false,
            Truth::Maybe(_) => self.regardless.is_served(),
            Truth::Yes => self.regardless.left != Some(Reason::MustSeeDns),
        };
        if says_more {
            self.regardless = leave(origin, sees.doubt(), Reason::MustSeeDns);
        }
    }

    fn keep_if_first(&mut self, mark: Mark) {
        let tier = &mark.origin.place.tier;
        let compare = |it: &TierTally| it.position().partial_cmp(tier).unwrap_or(Ordering::Equal);
        let marks = match self.tiers.binary_search_by(compare) {
            Ok(index) => &mut self.tiers[index].0,
            Err(index) => return self.tiers.insert(index, TierTally(vec![mark])),
        };
        let is_rival =
            |it: &&mut Mark| it.effect == mark.effect && it.rank().series == mark.rank().series;
        match marks.iter_mut().find(is_rival) {
            Some(first) if mark.key() < first.key() => *first = mark,
            Some(_) => {}
            None => marks.push(mark),
        }
    }

    pub fn decision(&self, by_default: Decision) -> Decision {
        match self.regardless.is_served() {
            true => self.walk(by_default),
            false => self.regardless.clone(),
        }
    }

    /// Follows every path that a query could take through the tiers, until one ends in a denial.
    fn walk(&self, by_default: Decision) -> Decision {
        let served_by = |mark: &Mark| Decision::default().about(&mark.origin.object);
        // A section that may have let the query through already.
        let mut allowed: Option<&Mark> = None;
        for tier in &self.tiers {
            let [allows, denies, passes] = [Action::Allow, Action::Deny, Action::Pass]
                .map(|action| tier.first_reached(Effect::May(action)));
            let decider = tier.first_reached(Effect::SurelyDecides);
            let isolates = tier
                .first_reached(Effect::Isolates)
                .filter(|_| decider.is_none());
            if let Some(denial) = denies.or(isolates) {
                let may_precede =
                    |mark: &&Mark| denies.is_none() || !denial.rank().surely_precedes(mark.rank());
                let escape = allowed
                    .or(allows.filter(may_precede))
                    .or(passes.filter(may_precede));
                return match escape.filter(|_| denial.doubt.is_none()) {
                    Some(escape) => leave(
                        &escape.origin,
                        escape.doubt.or(Some(Doubt::Order)),
                        Reason::Denied,
                    ),
                    None => leave(&denial.origin, denial.doubt, Reason::Denied),
                };
            }
            if let (Some(decider), None) = (decider, passes) {
                return served_by(decider);
            }
            allowed = allows.or(allowed);
        }
        match allowed {
            Some(mark) if !by_default.is_served() => leave(
                &mark.origin,
                mark.doubt.or(Some(Doubt::Order)),
                Reason::Denied,
            ),
            _ => by_default,
        }
    }
}

impl TierTally {
    fn position(&self) -> &Rank {
        &self.0[0].origin.place.tier
    }

    fn first_reached(&self, effect: Effect) -> Option<&Mark> {
        let with = |effect| self.0.iter().filter(move |mark| mark.effect == effect);
        let is_reached = |mark: &&Mark| {
            !with(Effect::SurelyDecides).any(|it| it.rank().surely_precedes(mark.rank()))
        };
        (with(effect).filter(is_reached)).reduce(|a, b| if b.key() < a.key() { b } else { a })
    }
}
