//! What has lately become of clients' queries, for `status`.
//!
//! The thread that answers queries also serves `status`, so the counts are that thread's own.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::transaction::Transaction;
use super::trouble::Trouble;
use super::window::{MIN_TROUBLED, Window};
use crate::client::ClientId;
use crate::wire::rcode_name;

/// The first clients that meet a limit in a slot are named. One that floods is among them.
const CLIENTS_PER_SLOT: usize = 16;

thread_local! {
    static REPLIES: RefCell<Window<Replies>> = RefCell::default();
    static TURNED_AWAY: RefCell<[Window<TurnedAway>; Limit::ALL.len()]> = RefCell::default();
}

/// A limit of the daemon's that turns work away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    /// A client's share of the queries that wait for an upstream.
    Share,
    /// `forward`'s `max_concurrent`.
    MaxConcurrent,
    /// The queue of a UDP socket.
    Queue,
    /// The memory for TCP connections.
    Connections,
}

impl Limit {
    pub const ALL: [Self; 4] = [
        Self::Share,
        Self::MaxConcurrent,
        Self::Queue,
        Self::Connections,
    ];

    /// `client` is `None` where the kernel dropped the queries unread.
    pub fn count(self, client: Option<ClientId>, count: u64) {
        if count == 0 {
            return;
        }
        let now = Instant::now();
        TURNED_AWAY.with_borrow_mut(|windows| {
            let slot = windows[self as usize].current(now);
            slot.count += count;
            slot.period = Some((slot.period.map_or(now, |(first, _)| first), now));
            let has_room = slot.clients.len() < CLIENTS_PER_SLOT;
            match slot.clients.iter_mut().find(|(id, _)| Some(*id) == client) {
                Some((_, own)) => *own += count,
                None if has_room => slot.clients.extend(client.map(|id| (id, count))),
                None => {}
            }
        });
    }

    /// `None` unless it has turned away enough to matter.
    pub fn excess(self) -> Option<Excess> {
        TURNED_AWAY.with_borrow(|windows| {
            let slots = windows[self as usize].slots(Instant::now());
            let count = slots.clone().map(|slot| slot.count).sum();
            let (first, _) = slots.clone().next()?.period?;
            let (_, last) = slots.clone().last()?.period?;
            let mut by_client = HashMap::<_, u64>::new();
            for (client, count) in slots.flat_map(|slot| &slot.clients) {
                *by_client.entry(*client).or_default() += count;
            }
            let mut clients = Vec::from_iter(by_client);
            clients.sort_by_key(|(_, count)| Reverse(*count));
            (count >= MIN_TROUBLED).then_some(Excess {
                count,
                duration: last - first,
                clients,
            })
        })
    }
}

#[derive(Default)]
struct TurnedAway {
    count: u64,
    /// When the first and the last were.
    period: Option<(Instant, Instant)>,
    clients: Vec<(ClientId, u64)>,
}

/// What a [`Limit`] has turned away.
pub(crate) struct Excess {
    pub count: u64,
    /// From the first to the last.
    pub duration: Duration,
    /// The one with the most comes first.
    pub clients: Vec<(ClientId, u64)>,
}

#[derive(Default)]
struct Replies {
    all: u64,
    failed_upstream: Troubled,
    failed_here: Troubled,
    slow: Troubled,
}

#[derive(Default)]
struct Troubled {
    count: u64,
    example: String,
}

/// Where a reply's code came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CodeSource<'a> {
    /// A directive or a limit gave it on purpose, so it counts as an answer.
    Configuration,
    /// An upstream gave it, now or before it was cached, or the query to one met this error.
    Upstream(Option<&'a str>),
    Error(&'a str),
}

/// Counts a reply that the daemon sent, or a cached failure that the kernel did.
pub(crate) fn count_reply(transaction: &Transaction, source: CodeSource, now: Instant) {
    REPLIES.with_borrow_mut(|window| {
        let slot = window.current(now);
        slot.all += 1;
        let trouble = Trouble::of(transaction.rcode, transaction.duration);
        let (troubled, error) = match (trouble, source) {
            (Some(Trouble::Slow), _) => (&mut slot.slow, None),
            (Some(_), CodeSource::Upstream(error)) => (&mut slot.failed_upstream, error),
            (Some(_), CodeSource::Error(error)) => (&mut slot.failed_here, Some(error)),
            (Some(_), CodeSource::Configuration) | (None, _) => return,
        };
        troubled.count += 1;
        if troubled.count == 1 {
            let (name, rcode) = (transaction.query.name(), rcode_name(transaction.rcode));
            troubled.example = match (trouble, error) {
                (Some(Trouble::Slow), _) => name.to_string(),
                (_, Some(error)) => format!("{name} ({error})"),
                (_, None) => format!("{name} ({rcode})"),
            };
        }
    });
}

/// Trouble with so many of the daemon's replies that it is a problem.
pub(crate) struct Widespread {
    pub troubled: u64,
    pub all: u64,
    /// A recent name, with the cause if it failed.
    pub example: String,
}

pub(crate) fn failures_here() -> Option<Widespread> {
    widespread(|slot| &slot.failed_here)
}

pub(crate) fn failures_upstream() -> Option<Widespread> {
    widespread(|slot| &slot.failed_upstream)
}

pub(crate) fn slowness() -> Option<Widespread> {
    widespread(|slot| &slot.slow)
}

fn widespread(of: fn(&Replies) -> &Troubled) -> Option<Widespread> {
    let now = Instant::now();
    REPLIES.with_borrow(|window| {
        let troubled = window.slots(now).map(of).filter(|it| it.count > 0);
        let found = Widespread {
            example: troubled.clone().last()?.example.clone(),
            troubled: troubled.map(|it| it.count).sum(),
            all: window.slots(now).map(|slot| slot.all).sum(),
        };
        (window.shows_trouble(now, |slot| (of(slot).count, slot.all))).then_some(found)
    })
}
