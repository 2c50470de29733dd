//! One cached answer, and how popular it is.

use super::{Owner, SECOND, Scopes, nanos};
use crate::config::Prefetch;
use crate::wire::conclusion::Conclusion;
use crate::wire::{Answer, Flags, Name, Query, RecordType, ResponseCode, Section};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Success,
    Denial,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Success, Self::Denial];

    /// Only an answer with the asked records is a success. A chain of CNAMEs that stops short of
    /// them is not (RFC 2308, section 2.2), nor is a referral.
    pub fn of(query: &Query, answer: &Answer) -> Self {
        Self::of_conclusion(answer.conclusion(query))
    }

    pub(super) fn of_conclusion(conclusion: Option<Conclusion>) -> Self {
        match conclusion {
            Some(Conclusion::Data) => Self::Success,
            _ => Self::Denial,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Denial => "denial",
        }
    }
}

/// The directive that a hit is credited to.
///
/// Without `cache`, answers from local data are still kept, for the kernel's sake. Their TTLs stay fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Cache,
    Template,
    Hosts,
    Kubernetes,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Cache, Self::Template, Self::Hosts, Self::Kubernetes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cache => "cache",
            Self::Template => "template",
            Self::Hosts => "hosts",
            Self::Kubernetes => "kubernetes",
        }
    }
}

#[derive(Debug)]
pub struct Entry {
    pub(super) header_word: u16,
    pub(super) counts: [u16; 3],
    pub(super) body: Box<[u8]>,
    /// Other names whose data went into the answer.
    pub aliases: Box<[Name]>,
    pub kind: Kind,
    pub source: Source,
    /// Hits carry the stored TTLs, instead of the time left.
    pub keep_ttls: bool,
    /// The answer is an upstream's own, unedited, so a later instance may take it over.
    pub inheritable: bool,
    /// It lacks the asked records, and neither an SOA nor the AA bit says that there are none.
    is_doubtful: bool,
    pub expires_ns: u64,
    /// Some of it came from an upstream that stood in for one that was down.
    pub(crate) is_from_stand_in: bool,
    pub(crate) owner: Owner,
    lifetime_s: u32,
    /// After a failed refresh, the upstream is left alone until this second.
    retry_at_s: u32,
    pub(super) scopes: Scopes,
    pub(super) usage: Usage,
    /// The kernel's hits that `usage` already includes.
    pub(super) kernel_hits_seen: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Hits with no gap between them longer than the prefetch window. A refresh keeps the count.
    pub streak: u32,
    pub last_hit_s: u32,
    pub hit_since_stored: bool,
}

fn second(now: u64) -> u32 {
    (now / SECOND) as u32
}

impl Entry {
    pub fn new(answer: &Answer, kind: Kind, now: u64, lifetime_ns: u64) -> Self {
        Self {
            header_word: answer.header_word(),
            counts: answer.counts(),
            body: answer.body().into(),
            aliases: Box::default(),
            kind,
            source: Source::Cache,
            keep_ttls: false,
            inheritable: false,
            is_doubtful: kind == Kind::Denial
                && !answer.flags.has(Flags::AA)
                && !answer.has_record(Section::Authority, RecordType::SOA),
            expires_ns: now + lifetime_ns,
            lifetime_s: lifetime_ns.div_ceil(SECOND) as u32,
            retry_at_s: 0,
            is_from_stand_in: false,
            owner: Owner::DAEMON,
            scopes: Scopes::NONE,
            usage: Usage::default(),
            kernel_hits_seen: 0,
        }
    }

    pub fn is_fresh(&self, now: u64) -> bool {
        now < self.expires_ns
    }

    /// Rounds up, as the kernel's program does.
    pub fn seconds_left(&self, now: u64) -> u32 {
        self.expires_ns.saturating_sub(now).div_ceil(SECOND) as u32
    }

    /// The answer with the TTLs that it has at `now`: zero once it is stale.
    pub fn answer(&self, now: u64) -> Answer {
        let mut answer = Answer::from_parts(self.header_word, self.counts, self.body.to_vec());
        if !self.keep_ttls || !self.is_fresh(now) {
            let left = self.seconds_left(now);
            answer.map_ttls(|_| left);
        }
        answer
    }

    /// The TTL that it is served with once it is stale. That must be above 0, and 30 s is
    /// recommended (RFC 8767, section 4), but it is never more than the entry had when new.
    pub(crate) fn stale_ttl(&self) -> u32 {
        self.lifetime_s.clamp(1, 30)
    }

    /// Whether `serve_stale` applies. Local data is always at hand, and an old failure helps nobody,
    /// nor does what may have been one.
    pub fn may_go_stale(&self) -> bool {
        self.source == Source::Cache
            && !self.is_doubtful
            && matches!(self.rcode(), ResponseCode::NoError | ResponseCode::NXDomain)
    }

    pub fn rcode(&self) -> ResponseCode {
        Flags(self.header_word).only(Flags::RCODE).0.into()
    }

    pub(crate) fn answer_records(&self) -> u16 {
        self.counts[0]
    }

    pub fn is_in_kernel(&self) -> bool {
        self.scopes != Scopes::NONE
    }

    pub fn may_refresh(&self, now: u64) -> bool {
        second(now) >= self.retry_at_s
    }

    pub fn postpone_refresh(&mut self, until: u64) {
        self.retry_at_s = until.div_ceil(SECOND) as u32;
    }

    pub(super) fn note_hits(&mut self, hits: u32, now: u64, prefetch: Option<&Prefetch>) {
        if prefetch.is_some_and(|prefetch| self.is_idle(prefetch, now)) {
            self.usage.streak = 0;
        }
        self.usage = Usage {
            streak: self.usage.streak.saturating_add(hits),
            last_hit_s: second(now),
            hit_since_stored: true,
        };
    }

    /// The second in which it was last stored or hit.
    pub(super) fn last_used_s(&self) -> u32 {
        let stored_s = second(self.expires_ns).saturating_sub(self.lifetime_s);
        stored_s.max(self.usage.last_hit_s)
    }

    fn is_idle(&self, prefetch: &Prefetch, now: u64) -> bool {
        u64::from(second(now).saturating_sub(self.usage.last_hit_s))
            > nanos(prefetch.window).div_ceil(SECOND)
    }

    /// When the last part of its life starts, in which prefetch may refresh it.
    pub(super) fn expiring_from(&self, prefetch: &Prefetch) -> u64 {
        let margin = (u64::from(self.lifetime_s) * u64::from(prefetch.percentage)).div_ceil(100);
        // Without the second bound, an entry with a TTL of 1 would be due as soon as it is stored.
        let margin_ns = (margin * SECOND).min(u64::from(self.lifetime_s) * SECOND / 10 * 9);
        self.expires_ns.saturating_sub(margin_ns)
    }

    pub(super) fn is_expiring(&self, prefetch: &Prefetch, now: u64) -> bool {
        self.is_fresh(now) && now >= self.expiring_from(prefetch)
    }

    pub(super) fn is_popular(&self, prefetch: &Prefetch, now: u64) -> bool {
        self.usage.hit_since_stored
            && self.usage.streak >= prefetch.hits
            && !self.is_idle(prefetch, now)
    }
}
