//! How the things that enforce policy differ from each other.

use super::condition::Condition;
use super::decision::Decision;
use super::endpoint::{Context, Endpoint};
use super::form::{Direction, Section, Tier};
use super::kinds::Kind;
use super::store::Source;
use super::tally::{Place, Rank};
use super::truth::Truth;

/// A CNI, or one stage of it. The defaults are what Kubernetes specifies.
pub trait Enforcer {
    /// Where this is in doubt, the policies are weighed both with the kind and without it.
    fn enforces(&self, kind: &Kind) -> Truth;

    /// The error is why a section has no known place.
    fn place(&self, _source: Source, section: &Section) -> Result<Place, &'static str> {
        Ok(standard_place(section))
    }

    /// Tests a part of a condition that is not logic.
    fn test(&self, leaf: &Condition, at: &Endpoint, context: Context) -> Truth {
        at.test(leaf, context)
    }

    fn holds(&self, condition: &Condition, at: &Endpoint, context: Context) -> Truth {
        condition.holds(context.meter, &|leaf| self.test(leaf, at, context))
    }

    /// `subject` is the client for egress, and the server for ingress.
    fn governs(&self, section: &Section, subject: &Endpoint, context: Context) -> Truth {
        self.holds(&section.subject, subject, context)
    }

    /// Whether a query that ends at `server` meets a rule's condition on the server.
    fn reaches(
        &self,
        _: Direction,
        condition: &Condition,
        server: &Endpoint,
        context: Context,
    ) -> Truth {
        self.holds(condition, server, context)
    }

    /// What becomes of a query that no tier decides.
    fn by_default(&self, _: Direction, _subject: &Endpoint) -> Decision {
        Decision::default()
    }

    /// The conditions that it looks up for others, which may tell servers apart by their addresses.
    fn definitions(&self) -> Vec<&Condition> {
        Vec::new()
    }
}

/// The Admin tier, then NetworkPolicy, then the Baseline tier.
pub fn standard_place(section: &Section) -> Place {
    let tier = match section.tier {
        Tier::Admin => 0.0,
        Tier::Default | Tier::Named(_) => 1.0,
        Tier::Baseline => 2.0,
    };
    Place {
        tier: Rank::at(Some(tier)),
        rank: Rank::at(section.order),
        isolates: section.isolates,
    }
}
