//! The typed replies of all sessions, as they arrive.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use super::session::{Event, Sessions};
use crate::cli::admin::from_node::FromNode;
use crate::cli::{escape, output};

const READER_CHECK: Duration = Duration::from_millis(200);
const MAX_CAUSE_CHARS: usize = 500;
/// How much [`Replies::all`] holds, of one node and of them all.
const MAX_NODE_BYTES: usize = 128 << 20;
const MAX_TOTAL_BYTES: usize = 1 << 30;
/// A round that holds this much waits no longer.
const MAX_ROUND_BYTES: usize = 64 << 20;

/// The nodes that did not reply in full, each with its cause.
#[derive(Clone, Debug, Default)]
pub struct SilentNodes(Rc<RefCell<BTreeMap<String, String>>>);

impl SilentNodes {
    /// Also names them on standard error.
    pub fn add(&self, nodes: &[String], cause: &str) {
        let cause = String::from_iter(cause.chars().take(MAX_CAUSE_CHARS));
        let (names, shown) = (nodes.join(", "), escape::line(&cause));
        output::note(format_args!("No reply from {names}: {shown}"));
        let causes = nodes.iter().map(|node| (node.clone(), cause.clone()));
        self.0.borrow_mut().extend(causes);
    }

    pub fn causes(&self) -> BTreeMap<String, String> {
        self.0.borrow().clone()
    }
}

pub struct Replies<R> {
    sessions: Sessions,
    silent: SilentNodes,
    /// The sessions that have not ended, and those of them that do not watch yet.
    open: BTreeSet<usize>,
    starting: BTreeSet<usize>,
    complete: BTreeSet<usize>,
    activity: Option<String>,
    watching_since: Option<Instant>,
    reply: PhantomData<R>,
}

enum Step<R> {
    Reply {
        session: usize,
        size: usize,
        reply: R,
    },
    /// Time has passed, or a session has changed its state.
    Nothing,
    End,
}

impl<R: DeserializeOwned> Replies<R> {
    pub fn new(sessions: Sessions, silent: SilentNodes, activity: Option<String>) -> Self {
        let open = BTreeSet::from_iter(0..sessions.started.len());
        Self {
            sessions,
            silent,
            starting: open.clone(),
            open,
            complete: BTreeSet::new(),
            activity,
            watching_since: None,
            reply: PhantomData,
        }
    }

    /// The replies of each node that gives them all, in the order of the nodes.
    pub fn all(mut self) -> Result<Vec<FromNode<R>>> {
        let (mut held, mut total) = (BTreeMap::<usize, (usize, Vec<R>)>::new(), 0);
        loop {
            match self.step(READER_CHECK)? {
                Step::Reply {
                    session,
                    size,
                    reply,
                } => {
                    let (bytes, replies) = held.entry(session).or_default();
                    replies.push(reply);
                    (*bytes, total) = (*bytes + size, total + size);
                    if *bytes > MAX_NODE_BYTES && self.node(session).is_some() {
                        total -= held.remove(&session).map_or(0, |(bytes, _)| bytes);
                        self.fail(session, anyhow!("its reply is too large"))?;
                    }
                    ensure!(
                        total <= MAX_TOTAL_BYTES,
                        "the replies are too large: ask for less"
                    );
                }
                Step::Nothing => {}
                Step::End => break,
            }
        }
        held.retain(|session, _| self.complete.contains(session));
        let held = held.into_iter();
        Ok(self.with_nodes(held.map(|(session, (_, replies))| (session, replies))))
    }

    /// The next reply of any node. There is none once the replies have ended, or the daemons have
    /// been watching for `duration`.
    pub fn next(&mut self, duration: Option<Duration>) -> Result<Option<FromNode<R>>> {
        loop {
            let left = (duration.zip(self.watching_since)).map_or(READER_CHECK, |(all, since)| {
                all.saturating_sub(since.elapsed())
            });
            if left.is_zero() {
                // They have had their time, and the exit code must not say that they replied.
                for session in self.starting.clone() {
                    self.fail(session, anyhow!("it had not begun to watch by the end"))?;
                }
                return Ok(None);
            }
            match self.step(left)? {
                Step::Reply { session, reply, .. } => {
                    return Ok(Some(self.with_node(session, reply)));
                }
                Step::Nothing => {}
                Step::End => return Ok(None),
            }
        }
    }

    /// At least one reply of each node, for a command whose daemons each send one every `interval`.
    /// A node has several if it had to wait for another. The first round waits for every node to
    /// start or fail. After that, a node that is a whole interval late is left out of the round,
    /// and counts as silent.
    pub fn next_round(&mut self, interval: Duration) -> Result<Option<Vec<FromNode<R>>>> {
        let (mut round, mut bytes, mut since) = (BTreeMap::<usize, Vec<R>>::new(), 0, None);
        loop {
            let late = self.open.iter().filter(|it| !round.contains_key(*it));
            let is_overdue = bytes > MAX_ROUND_BYTES
                || since.is_some_and(|since: Instant| since.elapsed() > 2 * interval);
            if !round.is_empty() && (is_overdue || late.clone().next().is_none()) {
                let late = Vec::from_iter(late.filter_map(|&session| self.node(session)));
                if !late.is_empty() {
                    self.silent.add(&late, "late, and left out of this view");
                }
                break;
            }
            match self.step(interval)? {
                Step::Reply {
                    session,
                    size,
                    reply,
                } => {
                    round.entry(session).or_default().push(reply);
                    bytes += size;
                    if self.starting.is_empty() {
                        since.get_or_insert_with(Instant::now);
                    }
                }
                Step::Nothing => {}
                Step::End => return Ok(None),
            }
        }
        Ok(Some(self.with_nodes(round)))
    }

    /// Waits for one event, for no longer than `patience`.
    fn step(&mut self, patience: Duration) -> Result<Step<R>> {
        if self.open.is_empty() {
            ensure!(!self.complete.is_empty(), "no node replies");
            return Ok(Step::End);
        }
        let Sessions {
            runtime, events, ..
        } = &mut self.sessions;
        let event = async { tokio::time::timeout(patience.min(READER_CHECK), events.recv()).await };
        let event = runtime.block_on(event).ok().flatten();
        let Some((session, event)) = event.filter(|(session, _)| self.open.contains(session))
        else {
            // Only a watch can be given up. A flush, for one, has to reach every node.
            if self.watching_since.is_some() && output::is_reader_gone() {
                bail!(output::ReaderGone);
            }
            return Ok(Step::Nothing);
        };
        match event {
            Event::Reply(line) => match serde_json::from_str(&line) {
                Ok(reply) => {
                    return Ok(Step::Reply {
                        session,
                        size: line.len(),
                        reply,
                    });
                }
                Err(error) => {
                    self.fail(session, anyhow!("the daemon's reply is malformed: {error}"))?
                }
            },
            Event::Ended(Err(error)) => self.fail(session, error)?,
            Event::Ended(Ok(())) => {
                self.close(session);
                self.complete.insert(session);
            }
            Event::Watching => {
                self.starting.remove(&session);
                self.watching_since.get_or_insert_with(Instant::now);
            }
        }
        let is_watching = self.starting.is_empty() && !self.open.is_empty();
        if let Some(activity) = self.activity.take_if(|_| is_watching) {
            output::note(format_args!("{activity}. Ctrl-C stops."));
        }
        Ok(Step::Nothing)
    }

    /// The local daemon's failure is the command's. A node's is only its own.
    fn fail(&mut self, session: usize, error: Error) -> Result<()> {
        self.close(session);
        let Some(node) = self.node(session) else {
            return Err(error);
        };
        self.silent.add(&[node], &format!("{error:#}"));
        Ok(())
    }

    fn close(&mut self, session: usize) {
        self.sessions.started[session].task.abort();
        self.open.remove(&session);
        self.starting.remove(&session);
    }

    fn node(&self, session: usize) -> Option<String> {
        self.sessions.started[session].node.clone()
    }

    fn with_node(&self, session: usize, value: R) -> FromNode<R> {
        let node = self.node(session);
        FromNode { node, value }
    }

    fn with_nodes(
        &self,
        by_session: impl IntoIterator<Item = (usize, Vec<R>)>,
    ) -> Vec<FromNode<R>> {
        let mut all = Vec::new();
        for (session, replies) in by_session {
            all.extend(replies.into_iter().map(|it| self.with_node(session, it)));
        }
        all
    }
}

impl<R> Drop for Replies<R> {
    fn drop(&mut self) {
        self.sessions.runtime.block_on(self.sessions.shutdown.run());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node sends its lines, and then stays silent unless one of them ended its reply.
    fn replies(nodes: &[(&str, &'static [&'static str])]) -> (Replies<u32>, SilentNodes) {
        let runtime = crate::kube::runtime().unwrap();
        let mut sessions = Sessions::new(runtime, Duration::from_secs(60));
        for &(node, lines) in nodes {
            sessions.start(Some(node.to_owned()), async move |mut session| {
                for line in lines {
                    if session.deliver((*line).to_owned()).await?.is_break() {
                        return Ok(());
                    }
                }
                std::future::pending().await
            });
        }
        let silent = SilentNodes::default();
        (Replies::new(sessions, silent.clone(), None), silent)
    }

    fn flat(replies: Vec<FromNode<u32>>) -> String {
        let describe = |reply: FromNode<_>| format!("{}{} ", reply.node.unwrap(), reply.value);
        replies.into_iter().map(describe).collect()
    }

    #[test]
    fn a_node_that_fails_midway_is_named_and_wholly_left_out() {
        let (replies, silent) = replies(&[
            ("a", &["1", "2", r#""end""#]),
            ("b", &["3", r#"{"error":"broken"}"#]),
            ("c", &["4", "garbage", "5", r#""end""#]),
            ("d", &["6", r#""end""#]),
        ]);
        assert_eq!(flat(replies.all().unwrap()), "a1 a2 d6 ");
        let causes = silent.causes();
        assert_eq!((causes.len(), &*causes["b"]), (2, "broken"));
        assert!(causes["c"].contains("malformed"));
    }

    #[test]
    fn it_is_an_error_if_every_node_fails() {
        assert!(replies(&[("a", &["garbage"])]).0.all().is_err());
    }

    #[test]
    fn a_round_goes_on_without_a_late_node_and_keeps_all_that_the_others_sent() {
        const WATCHING: &str = r#""watching""#;
        let (mut replies, silent) = replies(&[
            ("a", &[WATCHING]),
            ("b", &[WATCHING, "1", "3"]),
            ("c", &[WATCHING, "2"]),
        ]);
        let round = replies.next_round(Duration::from_millis(200)).unwrap();
        assert_eq!(flat(round.unwrap()), "b1 b3 c2 ");
        assert_eq!(Vec::from_iter(silent.causes().into_keys()), ["a"]);
    }
}
