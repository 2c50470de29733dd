//! Tries each edit of a source before it applies.
//!
//! The current texts of the sources are compared with their last good ones. Both are loaded with
//! what is known now of cluster DNS's endpoints and the host's resolvers, so changes to those are
//! never held up. If the current texts fail where the last good ones answer, the edits at fault are
//! found by bisection and set aside, and the others apply.
//!
//! If neither answers, the edits apply but stay *unproven*: they are not saved as last good, and
//! are compared again until cluster DNS is back. An edit that is set aside stays so until it passes.
//!
//! Files are read through the [`Loader`], and everything else is done through a [`Target`].

#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use self::verdict::{Verdict, is_beyond_doubt, judge, zone_digest};
use crate::config::{
    Config, Loaded, Loader, Objection, Objections, Proposal, Report, Version, Zone,
};
use crate::resolve::{Coverage, Routing};
use crate::runtime::Probed;

/// A round begins again if a file changes under it. After this many, it is left to the next poll.
const MAX_ATTEMPTS: usize = 3;

/// The running daemon, as a trial needs it.
pub(super) trait Target {
    /// Probes `config` beside the one in force. Fails if it cannot be started.
    async fn probe(&mut self, config: Arc<Config>, waits_for_data: bool) -> Result<Probed, String>;

    /// Puts a configuration in force, or reports that there is none. False if nothing was applied.
    async fn apply(&mut self, loaded: Result<Loaded, Report>) -> bool;

    /// Whether news of the cluster is waiting.
    fn has_news(&self) -> bool;
}

pub(super) struct Trials<T> {
    pub loader: Loader,
    pub target: T,
    domain: Zone,
    in_force: Option<Arc<Config>>,
    /// The edits that have failed their trial.
    set_aside: Objections,
    pub is_corefile_set_aside: bool,
    /// Keeps the watches of a probed `kubernetes` directive running until the next try. Otherwise
    /// each try would list the cluster anew, and on a large one none would last long enough.
    awaiting_data: Option<Arc<Routing>>,
}

/// One way to load the sources.
struct Candidate {
    proposal: Proposal,
    digest: u64,
    is_proven: bool,
    /// What its probe started, such as watches and connections, lives until it is applied.
    probed: Option<Arc<Routing>>,
}

type Edits = Vec<(String, Version)>;

/// Why a round ends with no candidate.
enum Abandoned {
    Invalid(Report),
    /// What it compared against has changed, so it has to begin again.
    Outdated,
    /// The panic hook has reported it, and the next edit gets another chance.
    Panicked,
}

impl<T: Target> Trials<T> {
    pub fn new(loader: Loader, target: T, domain: Zone) -> Self {
        Self {
            loader,
            target,
            domain,
            in_force: None,
            set_aside: Objections::new(),
            is_corefile_set_aside: false,
            awaiting_data: None,
        }
    }

    /// Whether [`Self::retry`] has anything to do.
    pub fn is_unsettled(&self) -> bool {
        !self.set_aside.is_empty() || !self.loader.is_proven()
    }

    /// Applies the current sources, without the edits that fail. `loaded` saves loading them.
    pub async fn review(&mut self, loaded: Option<Proposal>) {
        self.run_round(loaded, true).await;
    }

    /// Tries again whatever is unproven or set aside.
    pub async fn retry(&mut self) {
        if !self.loader.is_proven() {
            self.run_round(None, false).await;
        }
        if self.set_aside.is_empty() {
            return;
        }
        if let Ok(Some(better)) = self.retry_set_aside().await {
            self.apply(better).await;
        }
    }

    async fn run_round(&mut self, mut loaded: Option<Proposal>, waits_for_data: bool) {
        for _ in 0..MAX_ATTEMPTS {
            match self.choose(loaded.take(), waits_for_data).await {
                Ok(chosen) => return self.apply(chosen).await,
                Err(Abandoned::Invalid(report)) => {
                    self.target.apply(Err(report)).await;
                    return;
                }
                Err(Abandoned::Outdated) => {}
                Err(Abandoned::Panicked) => return,
            }
        }
    }

    async fn choose(
        &mut self,
        loaded: Option<Proposal>,
        waits_for_data: bool,
    ) -> Result<Candidate, Abandoned> {
        let mut new = match loaded {
            Some(proposal) => self.candidate(proposal),
            None => self.load(self.set_aside.clone())?,
        };
        let in_force = self.in_force.clone();
        let digest_in_force = in_force.as_ref().map(|it| zone_digest(it, &self.domain));
        if new.proposal.is_last_good
            || (self.loader.is_proven() && digest_in_force == Some(new.digest))
        {
            return Ok(new);
        }
        let coverage = self.probe(&mut new, waits_for_data).await;
        if matches!(&coverage, Ok(coverage) if coverage.values().all(is_beyond_doubt)) {
            return Ok(new);
        }

        let (mut old, suspects) = self.load_last_good(&new.proposal)?;
        if old.digest == new.digest {
            return Ok(new);
        }
        let before = self.probe(&mut old, false).await.unwrap_or_default();
        match self.judge(&coverage, &before) {
            Verdict::Passed => Ok(new),
            Verdict::Failed(_) => {
                drop(new);
                self.bisect(old, &before, suspects, false).await
            }
            Verdict::Undecided => {
                // The one in force may be unproven only because it has not been retried yet.
                if let Some(config) = in_force
                    && !self.loader.is_proven()
                    && digest_in_force != Some(new.digest)
                    && let Ok(running) = self.target.probe(config, false).await
                    && let Verdict::Failed(_) = self.judge(&coverage, &running.coverage)
                {
                    self.loader.mark_proven();
                    return Err(Abandoned::Outdated);
                }
                new.is_proven = false;
                Ok(new)
            }
        }
    }

    /// `None` if every edit is still set aside.
    async fn retry_set_aside(&mut self) -> Result<Option<Candidate>, Abandoned> {
        let mut running = self.load(self.set_aside.clone())?;
        // Any other edit has to go through a review first.
        if !self.loader.is_in_force(&running.proposal) {
            return Ok(None);
        }
        running.is_proven = self.loader.is_proven();
        let before = self.probe(&mut running, false).await.unwrap_or_default();
        let objections = running.proposal.objections.iter();
        let suspects = objections.map(|(name, objection)| (name.clone(), objection.version));
        let suspects = suspects.collect();
        let best = self.bisect(running, &before, suspects, true).await?;
        Ok((best.proposal.objections.len() < self.set_aside.len()).then_some(best))
    }

    /// Loads the sources without the edits that `new` has, and lists those edits.
    fn load_last_good(&mut self, new: &Proposal) -> Result<(Candidate, Edits), Abandoned> {
        let mut suspects = new.edits.clone();
        suspects.retain(|name, _| !new.objections.contains_key(name));
        let mut old = self.load(objecting_to(&suspects, &new.objections));
        // A Corefile with no last good version has to stay.
        if let (Err(Abandoned::Invalid(_)), Some(corefile)) = (&old, &new.corefile) {
            suspects.remove(corefile);
            old = self.load(objecting_to(&suspects, &new.objections));
        }
        let old = old?;
        if old.proposal.edits != new.edits {
            return Err(Abandoned::Outdated);
        }
        Ok((old, suspects.into_iter().collect()))
    }

    /// Adds to `best` each of `suspects` that leaves it no worse than `before`. They are tried all
    /// together first, which also confirms a failure, and then in halves.
    async fn bisect(
        &mut self,
        mut best: Candidate,
        before: &Coverage,
        suspects: Edits,
        is_retry: bool,
    ) -> Result<Candidate, Abandoned> {
        let mut failures: HashMap<u64, String> = HashMap::new();
        let mut causes = BTreeMap::new();
        let mut groups = vec![&suspects[..]];
        while let Some(group) = groups.pop() {
            let mut objections = best.proposal.objections.clone();
            for (name, _) in group {
                objections.remove(name);
            }
            let mut next = self.load(objections)?;
            if next.proposal.edits != best.proposal.edits {
                return Err(Abandoned::Outdated);
            }
            let outcome = match failures.get(&next.digest) {
                _ if next.digest == best.digest => Ok(best.is_proven),
                Some(cause) => Err(cause.clone()),
                None => self.try_against(&mut next, before).await,
            };
            match outcome {
                Ok(is_proven) => {
                    next.is_proven = is_proven;
                    next.probed = next.probed.or(best.probed);
                    best = next;
                }
                Err(cause) => {
                    if let [(name, _)] = group {
                        causes.insert(name, cause.clone());
                    } else if !group.is_empty() {
                        let (first, second) = group.split_at(group.len() / 2);
                        groups.extend([second, first]);
                    }
                    failures.insert(next.digest, cause);
                }
            }
            if is_retry && (self.target.has_news() || self.loader.changed()) {
                break;
            }
        }
        // A retry keeps the first cause, so that each failure is reported once.
        if !is_retry {
            for (name, cause) in causes {
                best.proposal.restate(name, cause);
            }
        }
        Ok(best)
    }

    /// Whether `next` is proven, or else why it cannot apply. Unlike a fresh edit, a suspect is not
    /// let through by an outage.
    async fn try_against(
        &mut self,
        next: &mut Candidate,
        before: &Coverage,
    ) -> Result<bool, String> {
        let coverage = self.probe(next, false).await?;
        match judge(&coverage, before, &self.domain) {
            Verdict::Passed => Ok(true),
            Verdict::Undecided if coverage.values().any(is_beyond_doubt) => Ok(false),
            Verdict::Undecided => Err(format!("{} does not resolve with it", self.domain)),
            Verdict::Failed(cause) => Err(cause),
        }
    }

    fn judge(&self, new: &Result<Coverage, String>, old: &Coverage) -> Verdict {
        match new {
            Ok(new) => judge(new, old, &self.domain),
            Err(cause) => Verdict::Failed(cause.clone()),
        }
    }

    fn load(&mut self, objections: Objections) -> Result<Candidate, Abandoned> {
        match catch_unwind(AssertUnwindSafe(|| self.loader.propose(objections))) {
            Ok(Ok(proposal)) => Ok(self.candidate(proposal)),
            Ok(Err(report)) => Err(Abandoned::Invalid(report)),
            Err(_) => Err(Abandoned::Panicked),
        }
    }

    fn candidate(&self, proposal: Proposal) -> Candidate {
        Candidate {
            digest: zone_digest(&proposal.config, &self.domain),
            proposal,
            is_proven: true,
            probed: None,
        }
    }

    async fn probe(
        &mut self,
        candidate: &mut Candidate,
        waits_for_data: bool,
    ) -> Result<Coverage, String> {
        let config = candidate.proposal.config.clone();
        let Probed { routing, coverage } = self.target.probe(config, waits_for_data).await?;
        if !routing.unready().is_empty() {
            self.awaiting_data = Some(routing.clone());
        }
        candidate.probed = Some(routing);
        Ok(coverage)
    }

    async fn apply(&mut self, mut chosen: Candidate) {
        let loaded = self.loader.announce(&mut chosen.proposal);
        if !self.target.apply(Ok(loaded)).await {
            return;
        }
        self.in_force = Some(chosen.proposal.config.clone());
        self.set_aside = chosen.proposal.objections.clone();
        self.is_corefile_set_aside = chosen.proposal.is_corefile_set_aside();
        self.loader.adopt(chosen.proposal, chosen.is_proven);
        if !self.is_unsettled() {
            self.awaiting_data = None;
        }
    }
}

fn objecting_to(suspects: &BTreeMap<String, Version>, others: &Objections) -> Objections {
    let mut objections = others.clone();
    for (name, &version) in suspects {
        let cause = "it has yet to be tried".to_owned();
        objections.insert(name.clone(), Objection { version, cause });
    }
    objections
}
