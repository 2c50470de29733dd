//! The fields of every `--json` output, whichever binary's tool asks whichever binary's daemon.

use std::collections::BTreeSet;
use std::path::Path;

use dnsebpf_tests::*;
use serde_json::Value;

use crate::compare::*;
use crate::{corefile, help};

/// Arguments with which each command ends by itself and has something to show, in running order.
fn invocations() -> [(&'static str, String); 8] {
    let server = format!("--server {UPSTREAM} --duration 100ms --timeout 20s");
    [
        ("doctor", String::new()),
        ("bench", server.clone()),
        ("bench", server + " --rate 100"),
        ("top", "--interval 1s --count 1".into()),
        ("trace", "--count 20".into()),
        ("status", String::new()),
        ("cache list", String::new()),
        ("cache flush", "example.test".into()),
    ]
}

#[test]
fn every_command_that_prints_json_is_compared() {
    let namespace = Namespace::sealed();
    let invoked = BTreeSet::from(invocations().map(|(command, _)| command.to_owned()));
    for release in RELEASES {
        for page in help::pages(&namespace, &release.binary()) {
            if page.has_flag("--json") && page.subcommands.is_empty() {
                assert!(invoked.contains(&page.command), "add `{}`", page.command);
            }
        }
    }
}

#[test]
fn fields_are_kept_and_each_binarys_tools_understand_the_others_daemon() {
    let today = binary();
    for release in RELEASES {
        let old = release.binary();
        let [released, new_tools] = fields_shown_by([&old, &today], &old);
        let [new_daemon, both_new] = fields_shown_by([&old, &today], &today);
        for (setting, facts) in [
            ("today's tools and daemon", both_new),
            ("today's tools and the release's daemon", new_tools),
            ("the release's tools and today's daemon", new_daemon),
        ] {
            let what = format!("the JSON of release {release}, with {setting}");
            assert_kept(&what, &released, &facts);
        }
    }
}

/// Runs one binary as the daemon, and lists the fields that each of `tools` prints.
fn fields_shown_by(tools: [&Path; 2], daemon: &Path) -> [Facts; 2] {
    let rig = Rig::new();
    let (pod, excluded, bypassing) = (rig.pod(), rig.pod(), rig.pod());
    corefile::write_with_many_directives(&rig);
    let running = rig.start_binary(daemon, &["--exclude-interface", &excluded.veth]);

    // These problems fill the fields and lists that are otherwise empty.
    pod.ask(LOCAL_IP, "a.dead.test");
    bypassing.ask(CLUSTER_DNS, "a.test");
    rig.write(Rig::COREFILE, ". {\ncahce\n");
    running.signal(Signal::SIGUSR1);
    wait_until(
        "a down upstream and a broken Corefile to be reported",
        || {
            let status = stdout_of(&rig, daemon, "status --json");
            status.contains("\"upstream_down\"") && status.contains("\"config\"")
        },
    );
    // Each name is asked twice, which gives both misses and hits.
    let load = Load::start(&pod, LOCAL_IP, 100, |n| format!("{}.test", n / 2));
    load.wait_for_more(10);

    tools.map(|tool| {
        let mut facts = Facts::new();
        for (command, arguments) in invocations() {
            let output = stdout_of(&rig, tool, &format!("{command} {arguments} --json"));
            assert!(!output.trim().is_empty(), "`{command}` printed nothing");
            for value in serde_json::Deserializer::from_str(&output).into_iter() {
                describe(&format!("{command}: $"), &value.unwrap(), &mut facts);
            }
        }
        facts
    })
}

/// Records that `path` exists and what type it has, and the same for everything inside it.
fn describe(path: &str, value: &Value, facts: &mut Facts) {
    facts.insert(format!("{path} exists"));
    let kind = match value {
        // Whether a field is null depends on the moment, so null is not taken for its type.
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(items) => {
            for item in items {
                describe(&format!("{path}[]"), item, facts);
            }
            "an array"
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                describe(&format!("{path}.{name}"), field, facts);
            }
            "an object"
        }
    };
    facts.insert(format!("{path} is {kind}"));
}
