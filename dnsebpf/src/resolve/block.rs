//! A running server block: its chain of handlers.

use std::ops::Range;
use std::sync::Arc;

use super::admission::{Admission, BlockAdmission};
use super::cache::{Caching, OutageDetector};
use super::{
    Context, Directives, Handler, Invalidator, Next, ReplyShape, Request, Response, SharedCache,
};
use crate::cache::{Entry, PartitionId};
use crate::config;
use crate::observe::ResponseClass;
use crate::observe::dnstap::Taps;
use crate::wire::Query;

pub struct Block {
    pub config: Arc<config::Block>,
    pub partition: PartitionId,
    pub shape: ReplyShape,
    /// Present if the block has `dnstap`.
    pub(crate) taps: Option<Arc<Taps>>,
    pub(super) caching: Arc<Caching>,
    handlers: Vec<Arc<dyn Handler>>,
    /// The indices of the directives with local data. The cache's handler is just before them.
    local: Range<usize>,
    /// The directives behind the cache, without admission control.
    probed: Vec<Arc<dyn Handler>>,
}

impl Block {
    pub(super) fn build(
        config: &Arc<config::Block>,
        partition: PartitionId,
        cache: &Arc<SharedCache>,
        admission: &Arc<Admission>,
        common: &Context,
    ) -> anyhow::Result<Self> {
        let context = Context {
            invalidator: Invalidator::of_partition(cache.clone(), partition),
            ..common.clone()
        };
        let directives = Directives::of(config, &context)?;
        let admission = BlockAdmission::new(admission.clone(), partition);
        let caching = Arc::new(Caching {
            cache: cache.clone(),
            partition,
            settings: config.cache.clone(),
            stale: config.extension().stale,
            has_local_data: !directives.local.is_empty(),
            admission: admission.clone(),
            outage: OutageDetector::new(&context.shared),
        });

        let probed = [&directives.local[..], &directives.remote, &directives.last].concat();
        let mut handlers = directives.ahead_of_cache;
        let mut shape = ReplyShape::default();
        for handler in &handlers {
            handler.shape_replies(&mut shape);
        }
        handlers.push(caching.clone());
        let local = handlers.len()..handlers.len() + directives.local.len();
        handlers.extend(directives.local);
        if !directives.remote.is_empty() {
            handlers.push(Arc::new(admission));
        }
        handlers.extend(directives.remote);
        handlers.extend(directives.last);
        Ok(Self {
            config: config.clone(),
            partition,
            shape,
            taps: Taps::of(config)?,
            caching,
            handlers,
            local,
            probed,
        })
    }

    pub(super) fn chain(&self) -> Next<'_> {
        Next::new(&self.handlers)
    }

    /// What the chain would give a client's query, if the cache comes first and has it fresh.
    /// Probes, traces and other requests of the daemon's own must run the chain.
    pub(crate) fn fresh_hit(&self, request: &Request) -> Option<Response> {
        if !self.ahead_of_cache().is_empty() {
            return None;
        }
        self.caching.fresh_hit(request)
    }

    fn ahead_of_cache(&self) -> &[Arc<dyn Handler>] {
        &self.handlers[..self.local.start - 1]
    }

    pub(super) fn behind_cache(&self) -> Next<'_> {
        Next::new(&self.handlers[self.local.start..])
    }

    pub(super) fn probe_chain(&self) -> Next<'_> {
        Next::new(&self.probed)
    }

    pub(super) fn local_directives(&self) -> &[Arc<dyn Handler>] {
        &self.handlers[self.local.clone()]
    }

    /// Whether a directive ahead of the cache may do something to this answer that the kernel cannot.
    pub(super) fn must_see(&self, query: &Query, entry: &Entry, now: u64) -> bool {
        let ahead = self.ahead_of_cache();
        if ahead.is_empty() {
            return false;
        }
        let answer = entry.answer(now);
        ahead.iter().any(|handler| handler.must_see(query, &answer))
    }

    /// Whether it takes queries of classes other than IN. CoreDNS has the same rule.
    pub(super) fn takes_any_class(&self) -> bool {
        !self.config.forward.is_empty() || self.config.chaos.is_some()
    }

    /// The directives that still lack their data.
    pub fn unready(&self) -> impl Iterator<Item = &'static str> {
        let unready = self.handlers.iter().filter(|handler| !handler.is_ready());
        unready.map(|handler| handler.name())
    }

    /// The index of the `log` rule that prints a reply of this class, if one does.
    pub fn log_rule(&self, name: &[u8], class: impl Fn() -> ResponseClass) -> Option<usize> {
        let mut rules = self.config.log.iter().enumerate();
        let (index, rule) = rules.find(|(_, rule)| rule.zones.contains(name))?;
        let wanted = match class() {
            ResponseClass::Success => rule.classes.success,
            ResponseClass::Denial => rule.classes.denial,
            ResponseClass::Error => rule.classes.error,
        };
        wanted.then_some(index)
    }
}
