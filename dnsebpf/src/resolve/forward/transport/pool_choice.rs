//! Which of a pool's connections a query goes on.

use std::time::Duration;

use tokio::time::Instant;

use super::channel::Load;
use crate::client::ClientId;

/// A connection that gives no reply for this long takes further queries only as a last resort.
pub(super) const STALL: Duration = Duration::from_millis(25);
/// A multiplexed connection that gives no reply for this long may be dead, so queries take another.
/// That is before an upstream counts as down, or a query is sent again.
const MULTIPLEXED_STALL: Duration = Duration::from_millis(300);
/// How many connections one client spreads over before it pipelines.
const SPREAD: usize = 4;
const SPREAD_WHEN_SLOW: usize = 16;
const MAX_QUERIES_PER_WRITE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// The connection with this index.
    Reuse(usize),
    Open,
}

/// Whether a query may be sent behind others that are still unanswered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pipelining {
    Allowed,
    /// It is the second copy of a query that is stuck, or it may hold up others.
    Forbidden,
}

/// A busy connection that could take another query. Candidates compare field by field, and the
/// smallest is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_another_clients: bool,
    is_stalled: bool,
    unanswered: usize,
    index: usize,
}

/// Whether a connection has a write pending that a further query of `client` could share.
pub(super) fn shares_write(load: &Load, client: ClientId, now: Instant) -> bool {
    load.client == client
        && load.accepting
        && load.unflushed
        && !load.last_goes_alone
        && load.unanswered < MAX_QUERIES_PER_WRITE
        && now.saturating_duration_since(load.progressed) <= STALL
}

/// A pool's connections, as they concern one client.
#[derive(Default)]
pub(super) struct Summary {
    /// How many queries a connection carries side by side, if it is multiplexed.
    streams: Option<usize>,
    /// The first that is idle, or has a free stream and gives replies.
    first_with_free_stream: Option<usize>,
    first_idle: Option<usize>,
    pub idle: usize,
    busy: usize,
    /// Busy with this client's queries.
    own: usize,
    /// Those of `own` that take more queries and have not stalled.
    own_flowing: usize,
    /// One of those with a write pending that the query could share.
    pending_write: Option<usize>,
    best_busy: Option<Candidate>,
    /// Whether replies have overtaken each other, which shows that a slow name holds up no other.
    answers_out_of_order: bool,
}

impl Summary {
    pub fn new(streams: Option<usize>) -> Self {
        Self {
            streams,
            ..Self::default()
        }
    }

    pub fn add_idle(&mut self, index: usize) {
        // The first is always chosen, so that those left over from a burst expire.
        self.first_idle.get_or_insert(index);
        self.first_with_free_stream.get_or_insert(index);
        self.idle += 1;
    }

    pub fn add_busy(&mut self, index: usize, load: &Load, client: ClientId, now: Instant) {
        let is_own = load.client == client;
        self.busy += 1;
        self.own += usize::from(is_own);
        self.answers_out_of_order |= load.reordered;
        if !load.accepting {
            return;
        }
        let quiet_for = now.saturating_duration_since(load.progressed);
        if Some(load.unanswered) < self.streams && quiet_for <= MULTIPLEXED_STALL {
            self.first_with_free_stream.get_or_insert(index);
        }
        let is_stalled = quiet_for > STALL || load.last_goes_alone;
        self.own_flowing += usize::from(is_own && !is_stalled);
        if shares_write(load, client, now) {
            self.pending_write = Some(index);
        }
        let candidate = Candidate {
            is_another_clients: !is_own,
            is_stalled,
            unanswered: load.unanswered,
            index,
        };
        if self.best_busy.is_none_or(|best| candidate < best) {
            self.best_busy = Some(candidate);
        }
    }

    /// `None` unless connections are multiplexed, and fewer than half of the `limit` are busy. The rest
    /// are shared out by client, so that one cannot take every stream.
    pub fn choose_multiplexed(&self, limit: usize) -> Option<Choice> {
        let choice = (self.first_with_free_stream).map_or(Choice::Open, Choice::Reuse);
        (self.streams.is_some() && self.busy < limit / 2).then_some(choice)
    }

    /// `room` is how many more connections may be opened, of `limit` in all. `was_slow` says that
    /// queries have lately had to wait behind others. `None` means that no connection will do.
    pub fn choose(
        &self,
        limit: usize,
        room: usize,
        was_slow: bool,
        pipelining: Pipelining,
    ) -> Option<Choice> {
        if pipelining == Pipelining::Forbidden {
            return self.free_connection(limit, room);
        }
        let is_slow = was_slow && !self.answers_out_of_order;

        // Sharing a write saves system calls. At a slow server it also risks a wait, so there the
        // client first spreads over a few connections.
        if let Some(index) = self.pending_write
            && (!is_slow || self.own_flowing >= SPREAD)
        {
            return Some(Choice::Reuse(index));
        }
        let spread = if is_slow { SPREAD_WHEN_SLOW } else { SPREAD };
        if self.own_flowing < spread
            && let Some(choice) = self.free_connection(limit, room)
        {
            return Some(choice);
        }
        Some(Choice::Reuse(self.best_busy?.index))
    }

    /// An idle or a new connection, unless the client already has its share.
    fn free_connection(&self, limit: usize, room: usize) -> Option<Choice> {
        // A client leaves at least as many connections free as it holds.
        let has_its_share = self.own >= limit - self.busy;
        let can_pipeline = self.best_busy.is_some_and(|best| !best.is_another_clients);
        if has_its_share && can_pipeline {
            return None;
        }
        match self.first_idle {
            Some(index) => Some(Choice::Reuse(index)),
            None if room > 0 => Some(Choice::Open),
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 8;
    const US: ClientId = ClientId::Interface(1);

    /// One letter for each connection: idle, our own, our own with a write pending, our own and
    /// stalled, or another client's. Each busy one has one query.
    fn summary(connections: &str, streams: Option<usize>) -> Summary {
        let (start, mut summary) = (Instant::now(), Summary::new(streams));
        let now = start + 2 * MULTIPLEXED_STALL;
        for (index, kind) in connections.chars().enumerate() {
            let load = Load {
                unanswered: 1,
                sent: 1,
                answered: 0,
                reordered: false,
                unflushed: kind == 'w',
                last_goes_alone: false,
                client: if kind == 'a' { ClientId::Daemon } else { US },
                progressed: if kind == 's' { start } else { now },
                accepting: true,
            };
            match kind {
                'i' => summary.add_idle(index),
                _ => summary.add_busy(index, &load, US, now),
            }
        }
        summary
    }

    fn choose(connections: &str, was_slow: bool, pipelining: Pipelining) -> Option<Choice> {
        let room = LIMIT - connections.len();
        summary(connections, None).choose(LIMIT, room, was_slow, pipelining)
    }

    #[test]
    fn clients_share_multiplexed_connections_until_half_are_busy() {
        for (connections, streams, expected) in [
            ("ai", Some(2), Some(Choice::Reuse(0))),
            ("ai", Some(1), Some(Choice::Reuse(1))),
            ("sa", Some(2), Some(Choice::Reuse(1))),
            ("sss", Some(2), Some(Choice::Open)),
            ("sssa", Some(2), None),
            ("ai", None, None),
        ] {
            let choice = summary(connections, streams).choose_multiplexed(LIMIT);
            assert_eq!(choice, expected, "{connections}");
        }
    }

    #[test]
    fn a_client_shares_a_write_then_spreads_and_then_pipelines() {
        for (connections, was_slow, expected) in [
            ("", false, Choice::Open),
            ("aii", false, Choice::Reuse(1)),
            ("iw", false, Choice::Reuse(1)),
            ("iw", true, Choice::Reuse(0)),
            ("ooo", false, Choice::Open),
            ("oooo", false, Choice::Reuse(0)),
            // It holds as many as are free.
            ("ssso", true, Choice::Reuse(3)),
            ("aaaaaaas", false, Choice::Reuse(7)),
            ("aaaaaaaa", false, Choice::Reuse(0)),
        ] {
            let choice = choose(connections, was_slow, Pipelining::Allowed);
            assert_eq!(choice, Some(expected), "{connections}");
        }
    }

    #[test]
    fn a_second_copy_gets_a_free_connection_or_none() {
        for (connections, expected) in [
            ("wi", Some(Choice::Reuse(1))),
            ("s", Some(Choice::Open)),
            ("ssss", None),
            ("aaaaaaaa", None),
        ] {
            let choice = choose(connections, false, Pipelining::Forbidden);
            assert_eq!(choice, expected, "{connections}");
        }
    }
}
