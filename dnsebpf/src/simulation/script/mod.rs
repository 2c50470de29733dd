//! The language of scenarios.
//!
//! ```text
//! corefile
//!     . {
//!         cache
//!         forward . 10.0.0.1
//!     }
//! end
//! upstream 10.0.0.1 => A 192.0.2.1 ttl 30 after 20ms
//! ask a.test => A 192.0.2.1 ttl 30 after 20ms
//! wait 10s
//! ask a.test => A 192.0.2.1 ttl 20 from the kernel
//! 10.0.0.1 was asked a.test 1 time
//! ```
//!
//! | Step | Meaning |
//! |---|---|
//! | `corefile`, lines, `end` | Loads a Corefile. A second one is a reload |
//! | `upstream IP [NAMES] [type TYPE] [over udp/tcp] [with EDNS/options/AD] [once] => REACTION [after TIME]` | The latest rule that fits applies. `*` in a name matches anything. A server with no rule has its ports closed |
//! | `upstream IP answers one query at a time` | On each new connection |
//! | `upstream IP closes after N replies` | On each new connection |
//! | `upstream IP ignores connections` | As behind a firewall |
//! | `ask QUERY => REPLY` | Sends a query and waits for its reply |
//! | `send QUERY` | Sends it and goes on |
//! | `expect NAME => REPLY` | Waits for the reply to the oldest query for `NAME` that was only sent |
//! | `flush NAME` | As `dnsebpf cache flush` does |
//! | `wait TIME` | Lets time pass |
//! | `IP was asked NAMES [type TYPE] [over udp/tcp] [with EDNS/options/AD] COUNT times` | Since the start |
//! | `IP has had COUNT connections`, `IP has had COUNT ports` | Since the start, over TCP and over UDP |
//! | `IP has COUNT connections`, `IP has COUNT ports` | Now |
//! | `read-ahead has fetched N and used N` | Since the start |
//! | `the log has TEXT`, `the log lacks TEXT` | Since the start |
//! | `IP never got over N queries in TIME` | Since the start |
//!
//! - A `REACTION` is `A IP [ttl N]`, `AAAA IP [ttl N]`, `NXDOMAIN [ttl N]`, `NODATA [ttl N]`, another rcode, `truncated`,
//!   `silence`, `close`, `another question`, `garbage` for a reply cut inside a record, or `loop` to ask the node in turn. The TTL is 30 unless given.
//! - A `QUERY` is `NAME [type TYPE] [with a subnet] [with DO] [over tcp] [from pod N] [at IP]`.
//!   `n{1..9}.test` stands for nine names.
//! - A `REPLY` is written as a reaction, and may go on with `after TIME` or `within TIME`, and with
//!   `from the kernel` or `from the daemon`. **With no time given, it must come at once.**
//! - A `COUNT` is a number, or a range such as `2..5`, with both ends included.
//! - `#` starts a comment.
//!
//! At the end, every query must have had exactly one reply.

mod content;
mod upstreams;
mod words;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep, timeout};

use self::content::Content;
use self::upstreams::{Filter, ScriptedUpstreams};
use self::words::Words;
use super::clients::{Clients, Query, Sent};
use super::log;
use super::node::{Limits, Node};
use crate::wire::Name;

/// Longer than any reply can take.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs a whole scenario. A failure shows the script up to the step that failed.
pub fn run(script: &str) {
    super::run(async {
        let mut scenario = Scenario::new();
        scenario.play(script).await;
        scenario.finish().await;
    });
}

/// For a test that mixes a script with steps of its own.
pub struct Scenario {
    pub node: Arc<Node>,
    upstreams: Arc<ScriptedUpstreams>,
    clients: Clients,
    /// The names and indices of the queries whose replies no step has expected yet.
    outstanding: Vec<(String, usize)>,
    started: Instant,
}

impl Scenario {
    pub fn new() -> Self {
        let upstreams = Arc::new(ScriptedUpstreams::default());
        let node = Node::new(upstreams.clone(), Limits::default(), 0);
        upstreams.loop_back_to(&node);
        Self {
            clients: Clients::new(node.clone()),
            node,
            upstreams,
            outstanding: Vec::new(),
            started: Instant::now(),
        }
    }

    pub async fn play(&mut self, script: &str) {
        let mut lines = script.lines().enumerate();
        while let Some((number, line)) = lines.next() {
            let step = line.split('#').next().unwrap_or_default().trim();
            if step == "corefile" {
                let text = lines.by_ref().map(|(_, line)| line);
                let text: Vec<_> = text.take_while(|line| line.trim() != "end").collect();
                self.node.load(&text.join("\n"));
            } else if !step.is_empty()
                && let Err(error) = self.step(Words::new(step)).await
            {
                let played: Vec<_> = script.lines().take(number + 1).collect();
                let (played, time) = (played.join("\n"), self.started.elapsed());
                panic!("{played}\n\nThat last step failed at {time:?}: {error:#}");
            }
        }
    }

    async fn finish(self) {
        assert_eq!(self.outstanding, [], "no step expects these replies");
        sleep(REPLY_TIMEOUT).await;
        for sent in &*self.clients.record.sent.lock() {
            assert_eq!(sent.replies.len(), 1, "replies to {}", sent.query.name);
        }
    }

    async fn step(&mut self, mut words: Words<'_>) -> Result<()> {
        if words.accept("upstream") {
            self.upstreams.add_rule(&mut words)?;
        } else if words.accept("wait") {
            sleep(words.duration()?).await;
        } else if words.accept("flush") {
            let flushed: Name = words.parse()?;
            let cache = &self.node.instance.cache;
            let mut purge = cache.invalidate(None, move |name| *name == flushed);
            purge.finish().await;
        } else if words.accept("send") {
            let sent = self.send(&mut words)?;
            self.outstanding.extend(sent);
        } else if words.accept("ask") {
            let sent = self.send(&mut words)?;
            self.expect(sent, &mut words).await?;
        } else if words.accept("expect") {
            let mut sent = Vec::new();
            for name in words.names()? {
                let position = self.outstanding.iter().position(|(sent, _)| *sent == name);
                let position = position.with_context(|| format!("{name} was not sent"))?;
                sent.push(self.outstanding.remove(position));
            }
            self.expect(sent, &mut words).await?;
        } else if words.accept("read-ahead has fetched") {
            let fetched: u64 = words.parse()?;
            words.require("and used")?;
            let counts = &self.node.read_ahead;
            let counts = (counts.fetched.get(), counts.used.get());
            ensure!(counts == (fetched, words.parse()?), "it has {counts:?}");
        } else if words.accept("the log has") {
            let log = log::captured();
            ensure!(log.contains(&words.rest()), "the log is:\n{log}");
        } else if words.accept("the log lacks") {
            let log = log::captured();
            ensure!(!log.contains(&words.rest()), "the log is:\n{log}");
        } else {
            self.check_traffic(words.parse()?, &mut words)?;
        }
        words.end()
    }

    fn send(&mut self, words: &mut Words) -> Result<Vec<(String, usize)>> {
        let names = words.names()?;
        let mut query = Query::new("");
        query.qtype = words.record_type()?.unwrap_or(query.qtype);
        query.has_subnet = words.accept("with a subnet");
        query.dnssec_ok = words.accept("with DO");
        query.transport = words.transport().unwrap_or(query.transport);
        if words.accept("from pod") {
            query.pod = words.parse()?;
        }
        if words.accept("at") {
            query.address = words.parse()?;
        }
        let send = |name: String| {
            query.name = name.clone();
            (name, self.clients.send(query.clone()))
        };
        Ok(names.into_iter().map(send).collect())
    }

    async fn expect(&self, sent: Vec<(String, usize)>, words: &mut Words<'_>) -> Result<()> {
        words.require("=>")?;
        let content = Content::parse(words)?;
        let delays = if words.accept("after") {
            let delay = words.duration()?;
            delay..=delay
        } else if words.accept("within") {
            Duration::ZERO..=words.duration()?
        } else {
            Duration::ZERO..=Duration::ZERO
        };
        let from_kernel = if words.accept("from the kernel") {
            Some(true)
        } else if words.accept("from the daemon") {
            Some(false)
        } else {
            None
        };
        for (name, index) in sent {
            let replied = timeout(REPLY_TIMEOUT, self.clients.record.wait_for_reply(index));
            let Ok(Sent { at, replies, .. }) = replied.await else {
                bail!("{name} got no reply");
            };
            let reply = &replies[0];
            let (got, delay) = (Content::of(&reply.message), reply.at - at);
            ensure!(
                content.admits(&got)
                    && delays.contains(&delay)
                    && from_kernel.is_none_or(|wanted| wanted == reply.from_kernel),
                "{name} got {got} after {delay:?} from the {}",
                reply.source()
            );
        }
        Ok(())
    }

    fn check_traffic(&self, server: IpAddr, words: &mut Words) -> Result<()> {
        let traffic = self.node.network.traffic.lock();
        let received = traffic.received.iter();
        let received: Vec<_> = received.filter(|query| query.server == server).collect();
        let [udp, tcp] = [&traffic.udp, &traffic.tcp]
            .map(|sockets| sockets.get(&server).copied().unwrap_or_default());
        if words.accept("was asked") {
            let filter = Filter::parse(words)?;
            let matching = received.iter().filter(|query| filter.fits(query));
            let (count, allowed) = (matching.count(), words.count()?);
            ensure!(
                words.accept("times") || words.accept("time"),
                "expected `times`"
            );
            ensure!(allowed.contains(&count), "it was asked {count} times");
        } else if words.accept("never got over") {
            let most: usize = words.parse()?;
            words.require("queries in")?;
            let period = words.duration()?;
            for run in received.windows(most + 1) {
                let took = run[most].at - run[0].at;
                ensure!(took > period, "it got {} in {took:?}", run.len());
            }
        } else {
            let so_far = words.accept("has had");
            if !so_far {
                words.require("has")?;
            }
            let allowed = words.count()?;
            let sockets = match words.next()? {
                "connections" | "connection" => tcp,
                "ports" | "port" => udp,
                other => bail!("expected `connections` or `ports`, not `{other}`"),
            };
            let count = if so_far { sockets.opened } else { sockets.open };
            ensure!(allowed.contains(&count), "the count is {count}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    #[test]
    fn a_step_that_does_not_hold_fails_and_says_why() {
        for (step, cause) in [
            (
                "ask a.test => A 192.0.2.2 after 5ms",
                "got A 192.0.2.1 ttl 30",
            ),
            ("ask a.test => A 192.0.2.1 ttl 29 after 5ms", "ttl 30"),
            ("ask a.test => NXDOMAIN after 5ms", "got A"),
            ("ask a.test => A 192.0.2.1", "after 5ms"),
            ("ask a.test => A 192.0.2.1 within 4ms", "after 5ms"),
            (
                "ask a.test => A 192.0.2.1 after 5ms from the kernel",
                "daemon",
            ),
            (
                "ask a.test => A 192.0.2.1 after 5ms twice",
                "unexpected `twice`",
            ),
            ("10.0.0.1 was asked a.test 1 time", "asked 0 times"),
            ("10.0.0.1 has had 1..2 ports", "the count is 0"),
            ("send a.test", "no step expects"),
        ] {
            let script = format!(
                "corefile\n. {{\nforward . 10.0.0.1\n}}\nend\n\
                 upstream 10.0.0.1 => A 192.0.2.1 after 5ms\n{step}"
            );
            let failure = catch_unwind(|| super::run(&script)).expect_err(step);
            let message: &String = failure.downcast_ref().unwrap();
            let verdict = message.rsplit("\n\n").next().unwrap();
            assert!(verdict.contains(cause), "{message}");
        }
    }
}
