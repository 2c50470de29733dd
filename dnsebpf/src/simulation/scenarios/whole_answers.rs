//! Replies that are short of a whole answer, and queries that no cached answer suits.
//!
//! Scripts cannot write such replies, so these tests make them with code.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, NS};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::simulation::clients::{Clients, Query, Reply};
use crate::simulation::message::{address_reply, denial, empty_reply, name_of, truncated_reply};
use crate::simulation::network::{Accept, Action, Received, TcpStyle, Upstreams};
use crate::simulation::node::{Limits, Node};
use crate::simulation::{run, script};

const SECOND: Duration = Duration::from_secs(1);
const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

/// Makes the upstream's reply to a query.
type Behaviour = fn(&Message) -> Message;

struct Upstream(Mutex<Behaviour>);

impl Upstreams for Upstream {
    fn accept(&self, _: IpAddr) -> Accept {
        Accept::Serve(TcpStyle::default())
    }

    fn react(&self, received: &Received) -> BoxFuture<'static, Vec<Action>> {
        let reply = self.0.lock()(&received.message);
        Box::pin(async { vec![reply.into()] })
    }
}

struct Rig {
    upstream: Arc<Upstream>,
    clients: Clients,
}

impl Rig {
    fn new(directives: &str) -> Self {
        let upstream = Arc::new(Upstream(Mutex::new(whole)));
        let node = Node::new(upstream.clone(), Limits::default(), 0);
        node.load(&format!(". {{\n{directives}\nforward . 10.0.0.1\n}}"));
        let clients = Clients::new(node);
        Self { upstream, clients }
    }

    async fn send(&mut self, query: Query, upstream: Behaviour) -> Reply {
        *self.upstream.0.lock() = upstream;
        let index = self.clients.send(query);
        self.clients.record.wait_for_reply(index).await.replies[0].clone()
    }

    async fn ask(&mut self, upstream: Behaviour) -> Message {
        self.send(Query::new("a.test"), upstream).await.message
    }
}

fn name(text: &str) -> Name {
    Name::from_ascii(text).unwrap()
}

fn whole(query: &Message) -> Message {
    address_reply(query, &[ADDRESS], 20)
}

fn servfail(query: &Message) -> Message {
    empty_reply(query, ResponseCode::ServFail)
}

fn refused(query: &Message) -> Message {
    empty_reply(query, ResponseCode::Refused)
}

fn empty(query: &Message) -> Message {
    empty_reply(query, ResponseCode::NoError)
}

fn bare_alias(query: &Message) -> Message {
    let (mut reply, target) = (empty(query), RData::CNAME(CNAME(name("cdn.test."))));
    reply.add_answer(Record::from_rdata(
        query.queries[0].name.clone(),
        600,
        target,
    ));
    reply
}

fn unrelated(query: &Message) -> Message {
    let mut reply = empty(query);
    reply.add_answer(Record::from_rdata(name("other.test."), 600, ADDRESS.into()));
    reply
}

fn referral(query: &Message) -> Message {
    let (mut reply, server) = (empty(query), RData::NS(NS(name("ns.test."))));
    reply.add_authority(Record::from_rdata(name("test."), 600, server));
    reply
}

const INCONCLUSIVE: [Behaviour; 4] = [empty, bare_alias, unrelated, referral];

fn is_whole(reply: &Message) -> bool {
    let mut answers = reply.answers.iter();
    answers.any(|record| record.name == name("a.test.") && record.data.ip_addr() == Some(ADDRESS))
}

#[test]
fn a_reply_that_settles_nothing_lasts_five_seconds_whatever_the_minimum() {
    for upstream in INCONCLUSIVE {
        run(async {
            let mut rig = Rig::new("cache {\nsuccess 9999 900 60\ndenial 9999 900 60\n}");
            let miss = rig.ask(upstream).await;
            assert!(miss.all_sections().all(|record| record.ttl == 5), "{miss}");
            sleep(4 * SECOND).await;
            let hit = rig.send(Query::new("a.test"), whole).await;
            assert!(hit.from_kernel);
            assert!(hit.message.all_sections().eq(miss.all_sections()));
            sleep(SECOND).await;
            assert!(is_whole(&rig.ask(whole).await));
        });
    }
}

#[test]
fn it_replaces_an_expired_answer_and_is_not_served_stale() {
    for upstream in INCONCLUSIVE {
        run(async {
            let mut rig = Rig::new("cache {\nserve_stale\n}");
            rig.ask(whole).await;
            sleep(20 * SECOND).await;
            assert!(!is_whole(&rig.ask(upstream).await));
            sleep(5 * SECOND).await;
            assert_eq!(
                rig.ask(servfail).await.response_code,
                ResponseCode::ServFail
            );
        });
    }
}

/// As CoreDNS answers AAAA for an ExternalName. Without it, an outage would fail the whole look-up.
#[test]
fn it_is_served_stale_if_it_is_authoritative() {
    run(async {
        let mut rig = Rig::new("cache {\nserve_stale\n}");
        let authoritative = |query: &Message| {
            let mut reply = bare_alias(query);
            reply.metadata.authoritative = true;
            reply
        };
        let fresh = rig.ask(authoritative).await;
        sleep(60 * SECOND).await;
        assert_eq!(rig.ask(servfail).await.answers, fresh.answers);
    });
}

#[test]
fn a_prefetch_that_settles_nothing_leaves_the_whole_answer_and_is_repeated() {
    for upstream in INCONCLUSIVE {
        run(async {
            let mut rig = Rig::new("cache {\nprefetch 1 1m 50%\n}");
            rig.ask(whole).await;
            rig.ask(upstream).await;
            sleep(12 * SECOND).await;
            assert!(is_whole(&rig.ask(whole).await));
            sleep(9 * SECOND).await;
            assert!(is_whole(&rig.ask(servfail).await));
        });
    }
}

#[test]
fn a_denial_lasts_for_the_lesser_of_its_soas_ttl_and_minimum() {
    fn deny<const TTL: u32, const MINIMUM: u32>(query: &Message) -> Message {
        let mut reply = denial(query, ResponseCode::NXDomain, 1, MINIMUM);
        reply.authorities[0].ttl = TTL;
        reply
    }
    for upstream in [deny::<600, 1>, deny::<1, 600>] {
        run(async {
            let mut rig = Rig::new("cache {\ndenial 9999 900 0\n}");
            assert_eq!(rig.ask(upstream).await.authorities[0].ttl, 1);
            assert_eq!(rig.ask(whole).await.response_code, ResponseCode::NXDomain);
            sleep(SECOND).await;
            assert!(is_whole(&rig.ask(whole).await));
        });
    }
}

#[test]
fn a_ttl_of_zero_and_nxdomain_without_an_soa_are_used_once_and_end_the_older_answer() {
    let replies: [Behaviour; 3] = [
        |query| address_reply(query, &[ADDRESS], 0),
        |query| denial(query, ResponseCode::NoError, 1, 0),
        |query| empty_reply(query, ResponseCode::NXDomain),
    ];
    for upstream in replies {
        run(async {
            let mut rig = Rig::new("cache {\nsuccess 9999 30 0\ndenial 9999 30 0\nserve_stale\n}");
            rig.ask(whole).await;
            sleep(20 * SECOND).await;
            rig.ask(upstream).await;
            assert_eq!(
                rig.ask(servfail).await.response_code,
                ResponseCode::ServFail
            );
        });
    }
}

#[test]
fn an_alias_made_here_fails_with_its_target_and_recovers_with_it() {
    fn aliased(query: &Message, target: Behaviour) -> Message {
        match name_of(query).as_str() {
            "a.test" => bare_alias(query),
            _ => target(query),
        }
    }
    let failures: [Behaviour; 2] = [
        |query| aliased(query, refused),
        |query| aliased(query, truncated_reply),
    ];
    let template = "template IN A a.test {\nanswer \"a.test. 600 IN CNAME mirror.test.\"\n}";
    for directive in [template, "rewrite cname cdn.test mirror.test"] {
        for upstream in failures {
            run(async {
                let mut rig = Rig::new(&format!("cache\n{directive}"));
                assert_eq!(
                    rig.ask(upstream).await.response_code,
                    ResponseCode::ServFail
                );
                let reply = rig.ask(|query| aliased(query, whole)).await;
                assert_eq!(reply.answers[1].data.ip_addr(), Some(ADDRESS));
            });
        }
    }
}

#[test]
fn an_alias_to_a_name_that_no_block_serves_is_left_for_the_client_to_follow() {
    script::run(
        r#"
        corefile
            a.test {
                template IN A {
                    answer "a.test. 600 IN CNAME elsewhere.test."
                }
            }
        end
        ask a.test => NODATA ttl 600
        "#,
    );
}

#[test]
fn dns64_does_not_take_a_failure_for_a_lack_of_addresses() {
    fn for_type(query: &Message, a: Behaviour, aaaa: Behaviour) -> Message {
        match query.queries[0].query_type {
            RecordType::A => a(query),
            _ => aaaa(query),
        }
    }
    let cases: [(Behaviour, _); 4] = [
        (
            |query| for_type(query, whole, empty),
            (ResponseCode::NoError, false, 1),
        ),
        (
            |query| for_type(query, refused, empty),
            (ResponseCode::Refused, false, 0),
        ),
        (
            |query| for_type(query, truncated_reply, empty),
            (ResponseCode::NoError, true, 0),
        ),
        (
            |query| for_type(query, whole, truncated_reply),
            (ResponseCode::NoError, true, 0),
        ),
    ];
    for (upstream, expected) in cases {
        run(async {
            let mut query = Query::new("a.test");
            query.qtype = RecordType::AAAA;
            let mut rig = Rig::new("dns64 {\nallow_ipv4\n}");
            let reply = rig.send(query, upstream).await.message;
            assert_eq!(
                (reply.response_code, reply.truncation, reply.answers.len()),
                expected
            );
        });
    }
}

#[test]
fn a_client_gets_the_reply_to_its_own_subnet_option_and_to_no_other() {
    fn echo(query: &Message) -> Message {
        let mut reply = whole(query);
        reply.edns.clone_from(&query.edns);
        reply
    }
    for (directive, has_subnet, options) in [
        ("", true, 1),
        ("rewrite edns0 subnet set 16 56", true, 0),
        ("rewrite edns0 subnet set 16 56", false, 0),
    ] {
        run(async {
            let mut query = Query::new("a.test");
            (query.edns_size, query.has_subnet) = (Some(1232), has_subnet);
            let mut rig = Rig::new(&format!("cache\n{directive}"));
            let edns = rig.send(query, echo).await.message.edns.unwrap();
            assert_eq!(edns.options().as_ref().len(), options);
        });
    }
}

#[test]
fn a_query_with_a_subnet_takes_no_hit_and_joins_no_flight() {
    script::run(
        "
        corefile
            . {
                cache {
                    serve_stale 1h immediate
                }
                forward . 10.0.0.1
            }
        end
        upstream 10.0.0.1 => A 192.0.2.1 ttl 10 after 20ms
        send a.test
        wait 10ms
        upstream 10.0.0.1 => A 192.0.2.2 after 20ms
        ask a.test with a subnet => A 192.0.2.2 after 20ms
        expect a.test => A 192.0.2.1 after 20ms

        ask a.test with a subnet => A 192.0.2.2 after 20ms
        ask a.test with a subnet over tcp => A 192.0.2.2 after 20ms
        ask a.test => A 192.0.2.1 from the kernel
        wait 1m
        ask a.test with a subnet => A 192.0.2.2 after 20ms
        ",
    );
}
