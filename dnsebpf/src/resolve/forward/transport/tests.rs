//! The pools' bounds on sockets. Admission keeps clients' queries far below them, so these tests
//! fill the pools directly.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::*;
use crate::client::{Client, ClientId};
use crate::resolve::request::Purpose;
use crate::simulation::run;
use crate::simulation::script::Scenario;
use crate::wire::{Query, RecordType};

const SERVER: &str = "10.0.0.1:53";

async fn silent_server() -> (Scenario, SocketAddr, Counters) {
    let mut scenario = Scenario::new();
    scenario.play("upstream 10.0.0.1 => silence").await;
    let counters = Counters {
        reused: Counter::default(),
        opened: Counter::default(),
        discarded: Counter::default(),
    };
    (scenario, SERVER.parse().unwrap(), counters)
}

fn query_from(pod: u32) -> Arc<Outgoing> {
    let query = Query::new("a.test".parse().unwrap(), RecordType::A);
    let client = Client {
        id: ClientId::Interface(pod),
        ..Client::DAEMON
    };
    Outgoing::for_client(&query, &client, Purpose::Asked, u16::MAX)
}

#[test]
fn an_upstream_has_at_most_256_udp_sockets() {
    run(async {
        let (mut scenario, server, counters) = silent_server().await;
        let pool = UdpPool::new(scenario.node.network.clone(), server, counters);
        let mut waiting = Vec::new();
        for _ in 0..256 {
            waiting.push(pool.submit(&query_from(1), Instant::now()).unwrap());
            sleep(Duration::from_secs(1)).await;
        }
        let refused = pool.submit(&query_from(1), Instant::now());
        assert!(matches!(refused, Err(Failure::Overloaded)));
        scenario.play("10.0.0.1 has 256 ports").await;

        waiting.clear();
        scenario.play("wait 1ms\n10.0.0.1 has 0 ports").await;
        assert!(pool.submit(&query_from(1), Instant::now()).is_ok());
    });
}

#[test]
fn an_upstream_has_at_most_192_connections() {
    run(async {
        let (mut scenario, address, counters) = silent_server().await;
        let dialer = Dialer {
            long_replies: Default::default(),
            network: scenario.node.network.clone(),
            address,
            tls: None,
            https: None,
            budget: None,
            max_idle: Duration::from_secs(10),
            max_age: Duration::from_secs(30),
            counters,
        };
        let pool = StreamPool::new(dialer, None);
        for pod in 0..300 {
            let outcome = pool.ask(&query_from(pod), Instant::now()).now_or_never();
            assert!(outcome.is_none(), "it is sent, and waits");
        }
        let script = "
            wait 1ms
            10.0.0.1 has had 192 connections
            10.0.0.1 was asked a.test 300 times
        ";
        scenario.play(script).await;
    });
}
