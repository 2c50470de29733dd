//! `dnsebpf cache`

use dnsebpf_tests::*;
use serde_json::json;

use crate::console::*;

#[test]
fn the_cache_is_listed_and_flushed_across_both_tiers() {
    let console = Console::new(&[]);
    let names = ["a.test", "sub.a.test", "b.test", "nx.test"];
    let ask_all = || {
        names.map(|name| {
            console.pods[0].ask(LOCAL_IP, name);
            console.upstream.count(name)
        })
    };
    ask_all();
    assert_eq!((ask_all(), console.daemon.kernel_hits()), ([1; 4], 4));

    let list = console.json("cache list");
    assert_eq!(list.as_array().unwrap().len(), 4);
    let entry = find(&list, "name", "a.test.");
    assert_eq!(
        (&entry["in_kernel"], &entry["kernel_hits"]),
        (&json!(true), &json!(1))
    );
    assert_eq!(
        entry["answers"],
        json!([mock_address("a.test").to_string()])
    );
    assert_row(
        &console.text("cache list nx.test"),
        &["nx.test.", "NXDOMAIN", "kernel"],
    );

    assert_eq!(console.text("cache flush A.Test."), "Flushed 1 entry.\n");
    assert_eq!(ask_all(), [2, 1, 1, 1]);
    assert_eq!(
        console.json("cache flush a.test --subdomains"),
        json!({"flushed": 2})
    );
    assert_eq!(ask_all(), [3, 2, 1, 1]);
    assert_eq!(console.json("cache flush"), json!({"flushed": 4}));
    assert_eq!(ask_all(), [4, 3, 2, 2]);
    console.assert_refused("cache flush a..test", "not a domain name");
}

#[test]
fn record_data_cannot_control_the_terminal() {
    let console = Console::new(&[]);
    console.upstream.respond(|request| {
        let text = "a\x1b[2J\r\n\u{9b}\u{202e}z";
        let text = hickory_proto::rr::rdata::TXT::try_new([text.as_bytes()].into_iter()).unwrap();
        request.answer(30, [RData::TXT(text)])
    });
    console.pods[0].exchange(Transport::Udp, LOCAL_IP, &query("t.test", RecordType::TXT));
    for (command, lines) in [("cache list t.test", 2), ("cache list t.test -o json", 1)] {
        let text = console.text(command);
        assert!(
            text.contains("[2J") && text.lines().count() == lines,
            "{text:?}"
        );
        assert!(
            !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    console.assert_refused("cache list --pod shop/nobody", "no pod `shop/nobody`");
    console.assert_refused("cache list --pod a/b -n c", "not in the namespace `c`");
    console.assert_refused("cache list --all-nodes", "there is no kubeconfig");
    console.assert_refused("cache list --request-timeout soon", "'soon'");
}
