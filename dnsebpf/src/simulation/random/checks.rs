//! The rules that every reply must keep.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::op::ResponseCode;
use tokio::time::Instant;

use super::configuration::{Block, Configuration};
use super::upstreams::{BIG_RECORD_COUNT, Condition, Given, Record, serial_of};
use crate::client::Transport;
use crate::simulation::clients::{Reply, Sent};
use crate::simulation::message::name_of;

/// How long `forward` tries.
const FORWARD_DEADLINE: Duration = Duration::from_millis(4400);
/// How long a reply that came after its query had ended may wait for the retry.
const LATE_REPLY_LIFE: Duration = Duration::from_secs(38);
const STAND_IN_TTL: u32 = 5;

/// A fault or a flood explains failures for this long after it. That covers the queries then in
/// flight, a cached SERVFAIL, and the health checks.
pub const RECOVERY_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyKind {
    Forwarded,
    FromStandIn,
    KernelHit,
    UserspaceHit,
    Stale,
    Truncated,
    Refused,
    Failed,
}

impl ReplyKind {
    pub const ALL: [Self; 8] = [
        Self::Forwarded,
        Self::FromStandIn,
        Self::KernelHit,
        Self::UserspaceHit,
        Self::Stale,
        Self::Truncated,
        Self::Refused,
        Self::Failed,
    ];
}

pub struct Flood {
    pub at: Instant,
    pub pod: u8,
}

/// What happened in a run, apart from the queries.
pub struct History<'a> {
    pub configurations: &'a [(Instant, Configuration)],
    pub upstreams: &'a Record,
    pub floods: &'a [Flood],
}

impl History<'_> {
    pub fn check(&self, sent: &Sent) -> Result<ReplyKind> {
        let [reply] = &sent.replies[..] else {
            bail!("the query got {} replies", sent.replies.len());
        };
        check_form(sent, reply)?;

        // A reload may come between a query and its reply. Then either configuration may answer.
        let mut verdict = None;
        for block in self.blocks_in_force(sent, reply.at) {
            match self.check_under(block, sent, reply) {
                Ok(kind) => return Ok(kind),
                Err(error) => verdict = Some(error),
            }
        }
        Err(verdict.expect("some configuration is in force"))
    }

    fn blocks_in_force(&self, sent: &Sent, until: Instant) -> impl Iterator<Item = &Block> {
        let loaded_by = |time| self.configurations.partition_point(|(at, _)| *at <= time);
        let in_force = &self.configurations[sent.reloads_before..loaded_by(until)];
        let query = sent.query.clone();
        in_force
            .iter()
            .map(move |(_, configuration)| configuration.block_for(&query.name, query.address))
    }

    fn check_under(&self, block: &Block, sent: &Sent, reply: &Reply) -> Result<ReplyKind> {
        let message = &reply.message;
        let Some(record) = message.answers.first().or(message.authorities.first()) else {
            let kind = match message.response_code {
                ResponseCode::NoError if message.truncation => ReplyKind::Truncated,
                ResponseCode::Refused => ReplyKind::Refused,
                ResponseCode::ServFail => ReplyKind::Failed,
                other => bail!("no upstream said {other} with no records"),
            };
            ensure!(
                self.may_fail(kind, block, sent, reply),
                "no fault or flood explains the failure"
            );
            return Ok(kind);
        };
        let given = serial_of(&record.data).and_then(|serial| self.upstreams.given.get(serial));
        let given = given.context("no upstream gave this answer")?;
        check_content(given, sent, reply)?;
        ensure!(
            block.upstreams().any(|server| server == given.server),
            "the answer is from {}, which is no upstream of its block",
            given.server
        );
        let from = given.at - RECOVERY_TIME;
        let longest_wait = if !self.upstreams.was_healthy(given.server, from, given.at) {
            LATE_REPLY_LIFE
        } else if block.above(given.server).next().is_some() {
            FORWARD_DEADLINE
        } else {
            Duration::ZERO
        };
        let until = reply.at.min(given.at + longest_wait);
        for higher in block.above(given.server) {
            ensure!(
                !(self.upstreams).always_was(higher, from, until, Condition::is_alive),
                "{} answered in place of {higher}, which was not down",
                given.server
            );
        }
        check_age(block, given, longest_wait, sent, reply, record.ttl)
    }

    fn may_fail(&self, kind: ReplyKind, block: &Block, sent: &Sent, reply: &Reply) -> bool {
        let from = sent.at - RECOVERY_TIME;
        let was_healthy = |server| self.upstreams.was_healthy(server, from, reply.at);
        let was_dead =
            |&server| (self.upstreams).always_was(server, from, reply.at, Condition::is_dead);
        // The highest rank that was not dead has the last word.
        let rank = block.ranks().find(|rank| !rank.iter().all(was_dead));
        if !rank.is_some_and(|rank| rank.iter().copied().any(was_healthy)) {
            return true;
        }
        let floods = self.floods.iter();
        let floods: Vec<_> = floods
            .filter(|flood| (from..=reply.at).contains(&flood.at))
            .collect();
        match kind {
            // An upstream that truncates and then fails over TCP is not hedged.
            ReplyKind::Truncated => !block.upstreams().all(was_healthy),
            // One flood leaves room for its neighbours, but `max_concurrent` is not shared out.
            ReplyKind::Refused => match floods[..] {
                [] => false,
                [flood] => flood.pod == sent.query.pod || block.has_max_concurrent(),
                _ => true,
            },
            // One healthy upstream is enough.
            _ => false,
        }
    }

    pub fn describe(&self, sent: &Sent, started: Instant) -> String {
        let mut lines = vec![format!("At {:?}: {:?}", sent.at - started, sent.query)];
        for reply in &sent.replies {
            let (at, source) = (reply.at - started, reply.source());
            lines.push(format!("At {at:?}, from the {source}:\n{}", reply.message));
            lines.extend(self.blocks_in_force(sent, reply.at).map(Block::text));
        }
        lines.join("\n")
    }
}

fn check_form(sent: &Sent, reply: &Reply) -> Result<()> {
    let (query, message) = (&sent.query, &reply.message);
    ensure!(
        name_of(message) == query.name && message.queries[0].query_type == query.qtype,
        "the reply is to another question"
    );
    // A query may wait for an identical one, find that it cannot use that reply, and ask for itself.
    // On a connection, it may first wait for two rounds of a flood that is ahead of it.
    let (rounds, most) = match query.transport {
        Transport::Udp => (2, query.edns_size.unwrap_or(512)),
        Transport::Tcp => (4, u16::MAX),
    };
    let took = reply.at - sent.at;
    ensure!(took <= FORWARD_DEADLINE * rounds, "the reply took {took:?}");
    ensure!(
        reply.len <= most.into(),
        "the reply has {} bytes",
        reply.len
    );
    Ok(())
}

fn check_content(given: &Given, sent: &Sent, reply: &Reply) -> Result<()> {
    let (query, message) = (&sent.query, &reply.message);
    ensure!(
        (&given.name, given.qtype, given.checking_disabled)
            == (&query.name, query.qtype, query.checking_disabled),
        "the answer was given to another question: {given:?}"
    );
    ensure!(
        given.rcode == message.response_code,
        "the upstream said {}",
        given.rcode
    );
    let is_cut_short = query.name.starts_with("big.") && message.answers.len() < BIG_RECORD_COUNT;
    ensure!(
        is_cut_short == message.truncation,
        "TC does not say whether records are missing"
    );
    Ok(())
}

/// `longest_wait` is how long the daemon may have held the answer before it used it.
fn check_age(
    block: &Block,
    given: &Given,
    longest_wait: Duration,
    sent: &Sent,
    reply: &Reply,
    ttl: u32,
) -> Result<ReplyKind> {
    let is_from_stand_in = block.above(given.server).next().is_some();
    let max_ttl = match &block.cache {
        Some(cache) if is_from_stand_in => cache.max_ttl.min(STAND_IN_TTL),
        Some(cache) => cache.max_ttl,
        None => u32::MAX,
    };
    let seconds = |ttl: u32| Duration::from_secs(ttl.into());
    let expiry = given.at + seconds(given.ttl).min(longest_wait + seconds(max_ttl));
    let seconds_left = (expiry - reply.at).as_secs_f64().ceil() as u32;
    let may_be_first_use = !reply.from_kernel && reply.at <= given.at + longest_wait;

    if ttl <= seconds_left.min(max_ttl) {
        if may_be_first_use && given.at >= sent.at {
            return Ok(if is_from_stand_in {
                ReplyKind::FromStandIn
            } else {
                ReplyKind::Forwarded
            });
        }
        // A query may join a flight whose answer is already being held.
        if reply.at < expiry || may_be_first_use && block.cache.is_some() {
            return Ok(match block.cache {
                Some(_) if reply.from_kernel => ReplyKind::KernelHit,
                Some(_) => ReplyKind::UserspaceHit,
                None if may_be_first_use && longest_wait == LATE_REPLY_LIFE => ReplyKind::Forwarded,
                None => bail!("the answer is old, and its block has no cache"),
            });
        }
    }
    // A stale answer is chosen when its query arrives, and may then wait for a refresh. One that
    // was held may have expired early.
    let stale_time = block.cache.as_ref().map(|cache| cache.stale_time);
    let is_stale = stale_time.is_some_and(|time| !time.is_zero() && sent.at < expiry + time)
        && !reply.from_kernel
        && (reply.at >= expiry || !longest_wait.is_zero())
        && (1..=given.ttl.min(max_ttl).clamp(1, 30)).contains(&ttl);
    ensure!(
        is_stale,
        "the TTL is {ttl}, with {seconds_left} s left, {:?} after {given:?}",
        reply.at - given.at
    );
    Ok(ReplyKind::Stale)
}
