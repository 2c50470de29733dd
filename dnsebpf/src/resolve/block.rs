//! One server block, running.

use std::ops::Range;
use std::sync::Arc;

use super::admission::{Admission, Gate};
use super::cache::Caching;
use super::{Context, Directives, Handler, Next, ReplyShape, SharedCache};
use crate::cache::{Entry, Kind, PartitionId};
use crate::config;
use crate::wire::{Query, ResponseCode};

/// The classes of the `log` directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseClass {
    Success,
    Denial,
    Error,
}

impl ResponseClass {
    pub fn of(rcode: ResponseCode, kind: Kind) -> Self {
        match (rcode, kind) {
            (ResponseCode::NoError, Kind::Success) => Self::Success,
            (ResponseCode::NoError | ResponseCode::NXDomain, _) => Self::Denial,
            _ => Self::Error,
        }
    }
}

pub struct Block {
    pub config: Arc<config::Block>,
    pub partition: PartitionId,
    pub shape: ReplyShape,
    pub(super) caching: Arc<Caching>,
    pub(super) context: Context,
    handlers: Vec<Arc<dyn Handler>>,
    /// Where the directives with local data are. The cache stands just before them.
    local: Range<usize>,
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
            invalidator: cache.invalidator(partition),
            ..common.clone()
        };
        let directives = Directives::build(config, &context)?;
        let gate = Gate::new(admission.clone(), partition);
        let caching = Arc::new(Caching {
            cache: cache.clone(),
            partition,
            settings: config.cache.clone(),
            has_local_data: !directives.local.is_empty(),
            gate: gate.clone(),
        });

        let mut handlers = directives.ahead_of_cache;
        let mut shape = ReplyShape::default();
        for handler in &handlers {
            handler.shape_replies(&mut shape);
        }
        handlers.push(caching.clone());
        let local = handlers.len()..handlers.len() + directives.local.len();
        handlers.extend(directives.local);
        if !directives.remote.is_empty() {
            handlers.push(Arc::new(gate));
        }
        handlers.extend(directives.remote);
        handlers.extend(directives.last);
        Ok(Self {
            config: config.clone(),
            partition,
            shape,
            caching,
            context,
            handlers,
            local,
        })
    }

    pub(super) fn chain(&self) -> Next<'_> {
        Next::new(&self.handlers)
    }

    pub(super) fn behind_cache(&self) -> Next<'_> {
        Next::new(&self.handlers[self.local.start..])
    }

    pub(super) fn local_directives(&self) -> &[Arc<dyn Handler>] {
        &self.handlers[self.local.clone()]
    }

    pub(super) fn must_see(&self, query: &Query, entry: &Entry, now: u64) -> bool {
        let ahead = &self.handlers[..self.local.start - 1];
        !ahead.is_empty() && {
            let answer = entry.answer(now);
            ahead.iter().any(|handler| handler.must_see(query, &answer))
        }
    }

    /// The directives that still lack their data.
    pub fn unready(&self) -> impl Iterator<Item = &'static str> {
        let unready = self.handlers.iter().filter(|handler| !handler.is_ready());
        unready.map(|handler| handler.name())
    }

    /// The place of the `log` rule that prints a reply of this class, if one does.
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
