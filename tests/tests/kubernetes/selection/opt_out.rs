//! The label `dnsebpf/cache=false`.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::*;
use crate::policy::egress_policy;

const SERVERS: [IpAddr; 4] = [CLUSTER_IP, CLUSTER_IP_V6, LOCAL_IP, LOCAL_IP_V6];

fn with_cache(object: &Value, is_on: bool) -> Value {
    labelled(
        object.clone(),
        json!({ "dnsebpf/cache": is_on.to_string() }),
    )
}

fn db_pod(scene: &Scene) -> Value {
    let mut pod = pod("shop/db", &[scene.db.ip, scene.db.ip_v6]);
    pod.as_object_mut().unwrap().remove("status");
    pod
}

/// `connect` alone may give one port to connections to both addresses, which the fallback cannot
/// tell apart: see "What is not covered" in docs/reliability.md. A bound port is not given out again.
fn connect_from_own_port(pod: &Pod, server: IpAddr) -> Client {
    let source = if server.is_ipv4() { pod.ip } else { pod.ip_v6 };
    let server = server.socket_addr();
    let socket = pod.run(|| Socket::new(Domain::for_address(server), Type::STREAM, None));
    let socket = socket.unwrap();
    socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
    socket.connect_timeout(&server.into(), PATIENCE).unwrap();
    Client::Tcp(socket.into()).timeout(Duration::from_secs(10))
}

pub fn the_label_applies_both_ways_and_loses_no_query(scene: &Scene, daemon: &Daemon) {
    let Scene { cluster, db, .. } = scene;
    scene.expect(db, "allowed");
    await_addresses(db, CLUSTER_IP, IMPORTED_NAME, &["192.0.2.10"]);
    let loads = SERVERS.map(|server| {
        // Half the names are new.
        let (known, name) = (new_name(), new_name());
        let name = move |n: usize| [known.clone(), format!("n{n}.{name}")][n % 2].clone();
        Load::start(db, server, 100, name)
    });
    let question = query(IMPORTED_NAME, RecordType::A);
    let (mut connections, mut delays) = (Vec::new(), Vec::new());
    let mut set = |object: &Value, is_on: bool| {
        let opened = SERVERS.map(|server| (connect_from_own_port(db, server), !is_on));
        for (connection, _) in &opened {
            connection.exchange(&question).unwrap();
        }
        connections.extend(opened);
        let started = Instant::now();
        cluster.api.apply(&with_cache(object, is_on));
        while is_the_imported_answer(&db.ask(CLUSTER_IP, IMPORTED_NAME)) != is_on {
            assert!(started.elapsed() < APPLIES);
            std::thread::sleep(Duration::from_millis(2));
        }
        delays.push(started.elapsed());
        for server in SERVERS {
            for transport in [Transport::Udp, Transport::Tcp] {
                let reply = db.exchange(transport, server, &question);
                assert_eq!(is_the_imported_answer(&reply), is_on, "{server}");
            }
        }
        for (connection, is_with_daemon) in &connections {
            let reply = connection.exchange(&question).unwrap();
            assert_eq!(is_the_imported_answer(&reply), *is_with_daemon);
        }
        loads[0].wait_for_more(10);
    };
    for object in [db_pod(scene), namespace("shop")] {
        for _ in 0..5 {
            set(&object, false);
            set(&object, true);
        }
    }
    // The slowest depends on how busy the machine is.
    delays.sort();
    println!("{delays:?}");
    assert!(delays[delays.len() / 2] < Duration::from_secs(1));
    for report in Load::finish_all(loads) {
        println!("{report}");
        report.assert_all_answered();
    }

    cluster.api.apply(&with_cache(&namespace("shop"), false));
    scene.expect(db, "opted_out");
    scene.expect(&scene.other, "allowed");
    scene.assert_status_has(&["opted out: dnsebpf/cache=false (Namespace shop)"]);
    assert_eq!(pods_left(daemon, "opted_out"), 2);
    assert_eq!(scene.problems(), [""; 0]);
    let on_fallback = || daemon.packets("fallback_passed") + daemon.packets("fallback_translated");
    let before = on_fallback();
    assert_eq!(cluster.path(db, CLUSTER_IP), Some(Path::Cni));
    assert_eq!(cluster.path(db, LOCAL_IP), Some(Path::Cni));
    assert_eq!(on_fallback(), before);
    cluster.api.apply(&namespace("shop"));
}

/// A pod that policy denies must not keep a connection that goes past the CNI.
pub fn policy_still_holds(scene: &Scene) {
    let Scene { cluster, db, .. } = scene;
    scene.expect(db, "allowed");
    let connection = db.connect(Transport::Tcp, CLUSTER_IP).unwrap();
    let connection = connection.timeout(Duration::from_millis(500));
    let question = query(IMPORTED_NAME, RecordType::A);
    cluster.api.apply(&with_cache(&db_pod(scene), false));
    scene.expect(db, "opted_out");
    assert!(is_the_imported_answer(
        &connection.exchange(&question).unwrap()
    ));

    let deny = egress_policy("shop/deny", json!({}), json!([]));
    cluster.api.apply(&deny);
    scene.expect(&scene.web, "denied");
    scene.expect(db, "opted_out");
    assert!(connection.exchange(&question).is_err());
    cluster.api.delete(&deny);
    cluster.api.apply(&db_pod(scene));
    scene.expect(db, "allowed");
}

pub fn a_pod_on_the_hosts_network_takes_the_host_along(scene: &Scene) {
    scene.expect_host(Path::Daemon);
    let on_host = json!({ "spec": { "hostNetwork": true } });
    let agent = with_cache(&merged(pod("default/agent", &[NODE_IP]), on_host), false);
    scene.cluster.api.apply(&agent);
    scene.expect_host(Path::Cni);
    scene.assert_status_has(&["opted out: dnsebpf/cache=false (Pod default/agent)"]);
    scene.cluster.api.delete(&agent);
    scene.expect_host(Path::Daemon);
}
