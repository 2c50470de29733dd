//! Pods that misbehave, and pods that come and go.

use std::collections::VecDeque;
use std::io::Write;
use std::net::{IpAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use hickory_proto::rr::RecordType;
use rand::RngExt;
use rand::rngs::StdRng;
use socket2::{Domain, Socket, Type};

use super::client;
use super::ledger::Role;
use super::question::new_label;
use super::testbed::Testbed;
use super::zones::{LARGE_NAME, SLOW};
use crate::{CLUSTER_IP, Endpoint, Load, STEERED_IPS, encode, framed, query};

/// Enough to fill a pod's share of the waiting room in under three seconds. The mocks get each
/// query several times, and fall behind at much more.
const FLOOD_RATE: u32 = 1000;
/// More than the daemon keeps by default.
const OPEN_CONNECTIONS: usize = 600;
const UNREAD_CONNECTIONS: usize = 100;
const PIPELINED_QUERIES: usize = 128;
const CONNECTION_INTERVAL: Duration = Duration::from_millis(1);
const POD_LIFETIME: Duration = Duration::from_millis(500);

pub fn flood(testbed: &Testbed, hold: Duration) {
    let label = new_label();
    let _load = Load::start(&testbed.noisy, CLUSTER_IP, FLOOD_RATE, move |n| {
        format!("{}{n}.{label}.{SLOW}", ["never", "late"][n % 2])
    });
    sleep(hold);
}

pub fn churn_connections(testbed: &Testbed, hold: Duration) {
    let (started, mut open) = (Instant::now(), VecDeque::new());
    testbed.noisy.run(|| {
        for server in STEERED_IPS.into_iter().cycle() {
            open.push_front(start_connecting(server));
            open.truncate(OPEN_CONNECTIONS);
            sleep(CONNECTION_INTERVAL);
            if started.elapsed() > hold {
                break;
            }
        }
    });
}

pub fn leave_replies_unread(testbed: &Testbed, hold: Duration) {
    let queries = framed(&encode(&query(LARGE_NAME, RecordType::TXT))).repeat(PIPELINED_QUERIES);
    let servers = STEERED_IPS.into_iter().cycle().take(UNREAD_CONNECTIONS);
    let streams: Vec<_> = (testbed.noisy).run(|| servers.map(start_connecting).collect());
    for mut stream in &streams {
        sleep(hold / UNREAD_CONNECTIONS as u32);
        // The daemon may have reset the connection by now.
        let _ = stream.write(&queries);
    }
}

/// The stream does not block, and is reset when it is dropped.
fn start_connecting(server: IpAddr) -> TcpStream {
    let server = server.socket_addr();
    let kind = Type::STREAM.nonblocking();
    let socket = Socket::new(Domain::for_address(server), kind, None).expect("open a socket");
    (socket.set_linger(Some(Duration::ZERO))).expect("turn lingering off");
    let _ = socket.connect(&server.into());
    socket.into()
}

/// Each pod asks from its first moment, whether or not it has been hooked by then.
pub fn come_and_go(testbed: &Testbed, hold: Duration, mut rng: StdRng) {
    let started = Instant::now();
    while started.elapsed() < hold {
        let pod = testbed.new_pod(rng.random());
        let born = Instant::now();
        let is_over = || born.elapsed() > POD_LIFETIME;
        client::ask(&pod, Role::Passing, rng.random(), &testbed.ledger, is_over);
        testbed.rig.ip(&format!("link delete {}", pod.veth));
    }
}
