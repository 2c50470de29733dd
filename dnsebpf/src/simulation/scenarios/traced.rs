//! A traced query must get what a client would have got, and leave the cache as it was.

use std::time::Duration;

use crate::client::{Client, Transport};
use crate::compare::Summary;
use crate::resolve::{Action, Request, Step, resolve_traced};
use crate::simulation::script::Scenario;
use crate::simulation::{LOCAL_IP, run};
use crate::wire::{Query, RecordType};

const CLIENT: Client = Client {
    transport: Transport::Udp,
    ..Client::DAEMON
};

/// Plays `script`, and asks once. Returns the answer with its TTL, and the trace if there is one.
fn ask_after(script: &str, name: &str, qtype: RecordType, is_traced: bool) -> (String, Vec<Step>) {
    run(async {
        let mut scenario = Scenario::new();
        scenario.play(script).await;
        let instance = &scenario.node.instance;
        let view = instance.routing().steered_view(LOCAL_IP, false).cloned();
        let (query, view) = (Query::new(name.parse().unwrap(), qtype), view.unwrap());
        let entries = instance.cache.store().entries();
        let (response, steps) = if is_traced {
            let traced = resolve_traced(query.clone(), CLIENT, view, Duration::from_secs(8)).await;
            assert!(instance.cache.store().entries() <= entries, "{script}");
            traced
        } else {
            let request = Request::new(query.clone(), CLIENT, view);
            (request.resolve().await, Vec::new())
        };
        let answer = &response.answer;
        let shown = format!("{} {:?}", Summary::of(&query, answer), answer.min_ttl());
        (shown, steps)
    })
}

#[test]
fn it_gets_a_clients_answer_in_every_state_of_cache_and_upstream() {
    let modes = ["0", "1h", "1h immediate", "1h verify 100ms", "1h outage"];
    let reactions = [
        "A 192.0.2.2 ttl 7200",
        "A 192.0.2.2 after 500ms",
        "A 192.0.2.2 after 2s",
        "NXDOMAIN",
        "SERVFAIL",
        "REFUSED",
        "silence",
    ];
    for mode in modes {
        for (reaction, age) in reactions.iter().flat_map(|it| [(it, "10s"), (it, "40s")]) {
            let script = format!(
                "corefile\n. {{\ncache {{\nserve_stale {mode}\n}}\nforward . 10.0.0.1\n}}\nend
                upstream 10.0.0.1 => A 192.0.2.1
                ask a.cluster.local => A 192.0.2.1
                wait {age}
                upstream 10.0.0.1 => {reaction}"
            );
            for name in ["a.cluster.local", "new.test"] {
                let ask = |is_traced| ask_after(&script, name, RecordType::A, is_traced).0;
                assert_eq!(ask(true), ask(false), "{name} after\n{script}");
            }
        }
    }
}

#[test]
fn it_names_each_line_that_acts_and_the_upstream_that_replies() {
    let script = "
        corefile
            test {
                dns64 {
                    allow_ipv4
                }
                log other.test
                log
                forward other.test 10.0.0.9
                forward . 10.0.0.1 {
                    next NXDOMAIN
                }
                forward . 10.0.0.2 {
                    fallback 10.0.0.3
                }
            }
        end
        upstream 10.0.0.1 => NXDOMAIN after 20ms
        upstream 10.0.0.3 => NODATA
    ";
    let show = |step: Step| match step.action {
        Action::Routed => format!("routed {}", step.block.is_some()),
        Action::Directive { name, index, .. } => format!("{name} {index}"),
        Action::Forward {
            index,
            upstream,
            is_stand_in,
            ..
        } => format!("forward {index} {} {is_stand_in}", upstream.unwrap().ip()),
        _ => "another step".to_owned(),
    };
    let trace = |name| {
        let (_, steps) = ask_after(script, name, RecordType::AAAA, true);
        Vec::from_iter(steps.into_iter().map(show)).join(", ")
    };
    let forwards = "forward 1 10.0.0.1 false, forward 2 10.0.0.3 true";
    let expected = format!("routed true, {forwards}, dns64 0, {forwards}, log 1");
    assert_eq!(trace("a.test"), expected);
    assert_eq!(trace("a.example"), "routed false");
}
