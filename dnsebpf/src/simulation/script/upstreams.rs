//! Servers that follow a script's `upstream` steps.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::content::Content;
use super::words::Words;
use crate::client::Transport;
use crate::simulation::message::{address_reply, query};
use crate::simulation::network::{Accept, Action, Received, TcpStyle, Upstreams};
use crate::simulation::node::{LOCAL_IP, Node};

/// The pod that a looping upstream's queries come from.
const LOOPING_POD: u8 = 250;

#[derive(Clone, Copy)]
enum Reaction {
    Reply(Content),
    Silence,
    Close,
    AnotherQuestion,
    Garbage,
    Loop,
}

/// Which queries a step is about.
pub struct Filter {
    names: glob::Pattern,
    qtype: Option<RecordType>,
    transport: Option<Transport>,
    has_feature: fn(&Message) -> bool,
}

struct Rule {
    filter: Filter,
    once: bool,
    reaction: Reaction,
    delay: Duration,
}

#[derive(Default)]
struct Server {
    rules: Vec<Rule>,
    style: TcpStyle,
    ignores_connections: bool,
}

#[derive(Default)]
pub struct ScriptedUpstreams {
    servers: Mutex<HashMap<IpAddr, Server>>,
    node: OnceLock<Weak<Node>>,
}

impl ScriptedUpstreams {
    pub fn loop_back_to(&self, node: &Arc<Node>) {
        self.node.get_or_init(|| Arc::downgrade(node));
    }

    pub fn add_rule(&self, words: &mut Words) -> Result<()> {
        let mut servers = self.servers.lock();
        let server = servers.entry(words.parse()?).or_default();
        if words.accept("answers one query at a time") {
            server.style.one_at_a_time = true;
        } else if words.accept("closes after") {
            server.style.query_limit = Some(words.parse()?);
            words.require("replies")?;
        } else if words.accept("ignores connections") {
            server.ignores_connections = true;
        } else {
            server.rules.push(Rule::parse(words)?);
        }
        Ok(())
    }

    fn reaction_to(&self, query: &Received) -> Option<(Reaction, Duration)> {
        let mut servers = self.servers.lock();
        let rules = &mut servers.get_mut(&query.server)?.rules;
        let index = rules.iter().rposition(|rule| rule.filter.fits(query))?;
        let found = (rules[index].reaction, rules[index].delay);
        if rules[index].once {
            rules.remove(index);
        }
        Some(found)
    }
}

impl Filter {
    pub fn parse(words: &mut Words) -> Result<Self> {
        let names = match words.peek() {
            Some("type" | "over" | "with" | "once" | "=>") => glob::Pattern::new("*")?,
            _ => words.parse()?,
        };
        let qtype = words.record_type()?;
        let transport = words.transport();
        let has_feature: fn(&Message) -> bool = if words.accept("with EDNS") {
            |query| query.edns.is_some()
        } else if words.accept("with options") {
            |query| (query.edns.as_ref()).is_some_and(|edns| !edns.options().as_ref().is_empty())
        } else if words.accept("with AD") {
            |query| query.authentic_data
        } else {
            |_| true
        };
        Ok(Self {
            names,
            qtype,
            transport,
            has_feature,
        })
    }

    pub fn fits(&self, query: &Received) -> bool {
        let asked = query.message.queries[0].query_type;
        self.names.matches(&query.name)
            && self.qtype.is_none_or(|qtype| qtype == asked)
            && self.transport.is_none_or(|over| over == query.transport)
            && (self.has_feature)(&query.message)
    }
}

impl Rule {
    fn parse(words: &mut Words) -> Result<Self> {
        let (filter, once) = (Filter::parse(words)?, words.accept("once"));
        words.require("=>")?;
        let reaction = if words.accept("silence") {
            Reaction::Silence
        } else if words.accept("close") {
            Reaction::Close
        } else if words.accept("another question") {
            Reaction::AnotherQuestion
        } else if words.accept("garbage") {
            Reaction::Garbage
        } else if words.accept("loop") {
            Reaction::Loop
        } else {
            Reaction::Reply(Content::parse(words)?)
        };
        let mut delay = Duration::ZERO;
        if words.accept("after") {
            delay = words.duration()?;
        }
        Ok(Self {
            filter,
            once,
            reaction,
            delay,
        })
    }
}

impl Upstreams for ScriptedUpstreams {
    fn accept(&self, server: IpAddr) -> Accept {
        match self.servers.lock().get(&server) {
            None => Accept::Refuse,
            Some(server) if server.ignores_connections => Accept::Ignore,
            Some(server) => Accept::Serve(server.style),
        }
    }

    fn react(&self, received: &Received) -> BoxFuture<'static, Vec<Action>> {
        let (reaction, delay) = self
            .reaction_to(received)
            .unwrap_or((Reaction::Close, Duration::ZERO));
        let (asked, node) = (received.message.clone(), self.node.get().unwrap().clone());
        Box::pin(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            match reaction {
                Reaction::Reply(content) => vec![content.reply_to(&asked).into()],
                Reaction::Silence => Vec::new(),
                Reaction::Close => vec![Action::Close],
                Reaction::AnotherQuestion => {
                    let other = query(asked.id, "other.test", RecordType::A);
                    vec![address_reply(&other, &[[203, 0, 113, 66].into()], 30).into()]
                }
                Reaction::Garbage => {
                    let reply = address_reply(&asked, &[[203, 0, 113, 66].into()], 30);
                    let mut bytes = reply.to_vec().unwrap();
                    bytes.pop();
                    vec![Action::Send(bytes)]
                }
                Reaction::Loop => {
                    let packet = asked.to_vec().unwrap();
                    let reply = node.upgrade().unwrap().send(LOOPING_POD, LOCAL_IP, &packet);
                    reply.await.into_iter().map(Action::Send).collect()
                }
            }
        })
    }
}
