//! The socket that the tools share.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use dnsebpf_tests::*;

use crate::console::*;

#[test]
fn the_socket_is_for_root_and_survives_bad_requests_and_replacement() {
    let console = Console::new(&[]);
    let path = console.node.path(SOCKET);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for (request, reason) in [
        ("nonsense\n".to_owned(), "malformed"),
        ("x".repeat(4096), "malformed"),
        (
            "{\"version\":99,\"request\":\"new\"}\n".to_owned(),
            "version 1",
        ),
    ] {
        let mut stream = UnixStream::connect(&path).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(reason), "{reply}");
    }

    let successor = console.node.daemon_with_corefile(&corefile(""), &[]);
    console.daemon.stop();
    wait_until("the successor's socket", || {
        console.run("status").status.success()
    });
    successor.kill();
    console.assert_refused("status", "is the daemon running");
}

#[test]
fn the_relay_answers_heartbeats_and_ends_with_its_input() {
    let console = Console::new(&[]);
    let request = r#"{"version":1,"request":{"trace":{"name":"quiet.test"}}}"#;
    let mut command = console.node.dnsebpf(&["relay", request]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut relay = command.spawn().unwrap();
    let mut lines = BufReader::new(relay.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "\"watching\"");
    let mut input = relay.stdin.take().unwrap();
    input.write_all(b"\n").unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "");

    console.daemon.freeze();
    input.write_all(b"\n").unwrap();
    drop(input);
    assert!(lines.next().is_none());
    assert!(relay.wait().unwrap().success());
}
