//! Which selectors are accepted, and what they match.

#[path = "../../../../dnsebpf/src/config/label_selector.rs"]
mod label_selector;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::label_selector::LabelSelector;
use super::*;

const CASES: usize = 1000;
const SELECTORS: [&str; 10] = [
    "app",
    "! app",
    "app = web",
    "a.io/b == 7",
    "in != notin",
    "app in ( web , api )",
    "app notin ( , web )",
    "in in ( )",
    "a.io/b > 7",
    "a.io/b < 12",
];
const WORDS: &str = "app in notin web a.io/b A.io/b a..io/b /b a/b/c 7 -7 +7 99999999999999999999 \
                     a_ a_b é = == != ! < > ( ) , ,,";

/// One or two requirements, with a few words added, dropped or replaced.
fn random_selector(rng: &mut StdRng, words: &[&str]) -> String {
    let count = rng.random_range(1..=2);
    let chosen = Vec::from_iter(SELECTORS.sample(rng, count).copied()).join(" , ");
    let mut tokens = Vec::from_iter(chosen.split(' '));
    for _ in 0..rng.random_range(0..=2) {
        let at = rng.random_range(0..=tokens.len());
        let end = tokens.len().min(at + rng.random_range(0..=1));
        let added = words.choose(rng).filter(|_| rng.random_bool(0.7));
        tokens.splice(at..end, added.copied());
    }
    let spaces = ["", " ", " ", " ", "\t"];
    let spaced = (tokens.iter()).map(|token| format!("{token}{}", spaces.choose(rng).unwrap()));
    spaced.collect()
}

pub fn the_api_server_reads_selectors_as_we_do(scene: &Scene) {
    let api = &scene.cluster.api;
    let samples = [
        json!({}),
        json!({ "app": "web", "a.io/b": "7" }),
        json!({ "app": "api", "a.io/b": "012", "in": "notin" }),
        json!({ "app": "", "a.io/b": "web", "in": "" }),
    ];
    for (index, labels) in samples.iter().enumerate() {
        let sample = config_map(&format!("shop/{index}"), json!({}));
        api.apply(&labelled(sample, labels.clone()));
    }
    let samples: [BTreeMap<String, String>; 4] = serde_json::from_value(json!(samples)).unwrap();
    let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
    let prefixes = [253, 254].map(|len| "a".repeat(len) + "/b");
    let long_words = [&*longest, &too_long, &prefixes[0], &prefixes[1]];
    let words = Vec::from_iter(WORDS.split(' ').chain(long_words));

    let (mut rng, mut accepted) = (StdRng::seed_from_u64(53), 0);
    let lists = ["a in (b,,)", "a in (,,)", "a in (b,,,)", "a in (b,,c)"].map(String::from);
    let random = (0..CASES).map(|_| random_selector(&mut rng, &words));
    for text in random.chain(lists).filter(|text| !text.trim().is_empty()) {
        let escaped: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = api.try_get(&format!(
            "/api/v1/namespaces/shop/configmaps?labelSelector={escaped}"
        ));
        let selector = text.parse::<LabelSelector>();
        let expected = if selector.is_ok() { 200 } else { 400 };
        assert_eq!(reply.status, expected, "{text:?}: {selector:?}");
        let Ok(selector) = selector else { continue };
        accepted += 1;
        let list: Value = serde_json::from_str(&reply.body).unwrap();
        let items = list["items"].as_array().unwrap().iter();
        let theirs = items.map(|item| item["metadata"]["name"].as_str().unwrap().parse().unwrap());
        let ours = (0..samples.len()).filter(|&index| selector.matches(&samples[index]));
        assert_eq!(
            theirs.collect::<Vec<usize>>(),
            Vec::from_iter(ours),
            "{text:?}"
        );
    }
    assert!((CASES / 4..CASES * 3 / 4).contains(&accepted), "{accepted}");
}

#[test]
fn a_selector_that_is_wrong_or_cannot_be_applied_stops_the_start() {
    let node = Node::new();
    for (arguments, cause) in [
        (
            "run --pod-selector app:web",
            r#"'--pod-selector <SELECTOR>': the key "app:web""#,
        ),
        (
            "run --namespace-selector a,",
            "'--namespace-selector <SELECTOR>': expected a label's key",
        ),
        (
            "run --import-selector a=(b)",
            "'--import-selector <SELECTOR>': expected `,` or the end",
        ),
        (
            "run --pod-selector=",
            "'--pod-selector <SELECTOR>': it is empty",
        ),
        (
            "run --pod-selector app",
            "--pod-selector needs the Kubernetes API",
        ),
        (
            "run --pod-selector app --dataplane off",
            "--pod-selector needs the dataplane",
        ),
        (
            "-localip 169.254.20.10 -namespace-selector a",
            "--namespace-selector needs the Kubernetes API",
        ),
        (
            "-localip 169.254.20.10 -pod-selector a:",
            r#"'--pod-selector <SELECTOR>': the key "a:""#,
        ),
    ] {
        let process = Process::spawn(node.dnsebpf(&Vec::from_iter(arguments.split(' '))));
        assert!(!process.wait().success(), "{arguments}");
        process.wait_for_log(cause);
    }
}
