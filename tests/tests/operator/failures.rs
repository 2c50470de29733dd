//! `dnsebpf failures`

use std::time::{Duration, UNIX_EPOCH};

use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::console::*;

fn group(console: &Console, options: &str, name: &str) -> Value {
    let report = console.json(format!("failures {options}").trim_end());
    find(&report["failures"], "name", name).clone()
}

fn fields<const N: usize>(group: &Value, keys: [&str; N]) -> Value {
    Value::from_iter(keys.map(|key| group[key].clone()))
}

#[test]
fn each_kind_is_kept_with_its_pod_and_cause_and_denials_are_not() {
    let console = Console::new(&[]);
    let [pod, other] = &console.pods;
    console.upstream.respond(troubled);
    for name in ["fine.test", "nx.test", "nx.a.shop.svc.cluster.local"] {
        pod.ask(LOCAL_IP, name);
    }
    let text = console.text("failures");
    assert!(text.starts_with("No query failed") && !text.contains("COUNT"));
    assert_row(&text, &["reaches back only to", "when the daemon started"]);

    for name in ["slow.test", "refused.test", "refused.test"] {
        pod.ask(LOCAL_IP, name);
    }
    pod.exchange(
        Transport::Tcp,
        LOCAL_IP,
        &query("refused.test", RecordType::AAAA),
    );
    let keys = ["pod", "kind", "rcode", "count", "types", "cause"];
    let (address, upstream) = (pod.ip.to_string(), format!("{UPSTREAM}:53"));
    let said = format!("{upstream} said REFUSED");
    assert_eq!(
        fields(&group(&console, "", "refused.test."), keys),
        json!([address, "refused", "REFUSED", 3, ["A", "AAAA"], said])
    );
    let slow = group(&console, "", "slow.test.");
    let late = format!("answered late, by {upstream}");
    assert_eq!(
        fields(&slow, keys),
        json!([address, "slow", null, 1, ["A"], late])
    );
    assert!(slow["slowest_us"].as_u64() >= Some(600_000));

    // A failure that the kernel has cached is still its own pod's.
    wait_until("a cached failure", || {
        let hits = console.daemon.kernel_hits();
        pod.ask(LOCAL_IP, "servfail.test");
        console.daemon.kernel_hits() > hits
    });
    other.ask(LOCAL_IP, "servfail.test");
    let of_other = format!("--pod {}", other.veth);
    wait_until("the other pod's failure", || {
        console.json(&format!("failures {of_other}"))["failures"] != json!([])
    });
    let cached = group(&console, &of_other, "servfail.test.");
    assert_eq!(fields(&cached, ["kind", "count"]), json!(["failed", 1]));

    // The same group goes on later, and `--since` counts only that part.
    std::thread::sleep(Duration::from_secs(1));
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let clock = format!("{}:{:02}:{:02}", now / 3600 % 24, now / 60 % 60, now % 60);
    std::thread::sleep(Duration::from_millis(10));
    pod.ask(LOCAL_IP, "refused.test");
    let mut command = console
        .node
        .dnsebpf(&["failures", "--json", "--since", &clock]);
    let output = command.env("TZ", "UTC0").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["failures"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!(report["failures"][0]["count"], 1);

    let text = console.text("failures --since 2020-01-01T00:00:00Z --name refused.test");
    assert_row(&text, &["in 1 pod: 4 refused"]);
    assert_row(&text, &["4", &address, "refused.test.", "A,AAAA", &said]);
    assert_row(&console.text("failures --rows 1"), &["more are left out"]);
    for (option, named) in [
        ("--since soon", "`soon` is neither"),
        ("--since 2999-01-01T00:00:00Z", "is in the future"),
        ("--pod nobody", "`nobody`"),
        ("--namespace nowhere", "`nowhere`"),
        ("--name a..b", "`a..b`"),
    ] {
        console.assert_refused(&format!("failures {option}"), named);
    }
}

#[test]
fn a_flood_in_an_outage_is_a_few_rows_and_leaves_the_other_pods_history() {
    // With little memory, a flood fills its share without making the daemon short of CPU.
    let console = Console::new(&["--memory-limit", "24Mi"]);
    let [quiet, noisy] = &console.pods;
    console.upstream.respond(troubled);
    let mut hostile = query(".", RecordType::A);
    hostile.queries[0].name = Name::from_labels([&b"servfail"[..], b"\x1b[2J"]).unwrap();
    quiet.exchange(Transport::Udp, LOCAL_IP, &hostile);

    console.upstream.go_silent();
    let flood = Load::start(noisy, LOCAL_IP, 400, |n| format!("r{n}.flood.test"));
    let groups = || console.json("failures")["failures"].take();
    wait_until("refusals and time-outs", || {
        let text = groups().to_string();
        text.contains("over its share") && text.contains("i/o timeout")
    });
    drop(flood);
    let groups = groups();
    let refused = find(&groups, "cause", "over its share of waiting queries");
    assert_eq!(
        fields(refused, ["pod", "name", "kind", "handed_back"]),
        json!([noisy.ip, "*.flood.test.", "refused", true])
    );
    find(&groups, "cause", &format!("{UPSTREAM}:53: i/o timeout"));
    let text = console.text("failures --rows 100");
    assert_row(&text, &[&quiet.ip.to_string(), r"servfail.\027[2j."]);
    (console.daemon).wait_for_log(&format!("{} has more than its share", noisy.ip));
}
