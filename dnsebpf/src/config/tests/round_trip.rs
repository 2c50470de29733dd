//! What `dnsebpf config` prints must load, and mean what the sources meant.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::coredns_custom::{K3S, give};
use super::*;

const NODE_CACHE: &str = "(common) {
    errors
    bind __PILLAR__LOCAL__DNS__ __PILLAR__DNS__SERVER__
    prometheus __PROMETHEUS__ENDPOINT__
}
__PILLAR__DNS__DOMAIN__:53 10.0.0.0/23 {
    import common
    cache {
        success 9984 30
    }
    forward . __PILLAR__CLUSTER__DNS__ {
        force_tcp
    }
    health __PILLAR__LOCAL__DNS__:8080 {
        lameduck 3s
    }
}
.:53 {
    import common
    cache 30
    loop
    forward . __PILLAR__UPSTREAM__SERVERS__ {
        force_tcp
    }
}";

/// Overrides divide this block, and so take its zones from the directives that default to them.
const ONE_BLOCK: &str = ". {
    cache 20
    loop
    HOSTS {
        192.0.2.9 own.test *.own.test
        fallthrough
    }
    template IN TXT {
        answer \"{{ .Name }} 60 IN TXT \\\"a # b\\\"\"
    }
    forward cluster.local __PILLAR__CLUSTER__DNS__ {
        except x.cluster.local
        fallback /etc/resolv.conf 192.0.2.53
    }
    forward . \"__PILLAR__UPSTREAM__SERVERS__\"
}";

const KEYS: &[(&str, &str)] = &[
    (
        "stubDomains",
        r#"{"corp.test": ["10.0.0.1", "[fd00::1]:5353"]}"#,
    ),
    ("upstreamNameservers", r#"["10.0.0.8", "10.0.0.9"]"#),
    (
        "NodeHosts",
        "10.0.0.5 node1 node1.corp.test\n\nfd00::5%lo node1\n10.0.0.5 node1",
    ),
    (
        "hosts",
        "10.0.0.5 other\n10.0.0.6 *.test db.a.test 0/26.odd",
    ),
    ("a.server", "a.test {\n forward . 10.0.0.1\n}"),
    ("b.server", "b.cluster.local, 10.1.0.0/16 {\n whoami\n}"),
    (
        "c.server",
        "c.test {\n hosts made-up.hosts c.test {\n 10.0.0.7 x.c.test\n }\n}",
    ),
    (
        "blocks",
        "(s) {\n log\n}\nd.test {\n import s\n rewrite name x.d.test other\n}",
    ),
    ("broken", "e.test {\n bogus\n}"),
    (
        "a.override",
        "forward . 10.0.0.2\nforward f.test 10.0.0.3\nlog",
    ),
    (
        "b.override",
        "forward g.test 10.0.0.4\nhosts {\n 10.0.0.8 h.test\n fallthrough\n}",
    ),
    (
        "c.override",
        "rewrite {\n name suffix .apps.test .apps.cluster.local\n answer auto\n}
         rewrite name one.test one.apps.cluster.local
         rewrite name suffix .apps.cluster.local .eu.cluster.local answer auto",
    ),
    ("d.override", "template ANY AAAA {\n rcode NOERROR\n}"),
];

const NAMES: &str = "node1 node1.corp.test other x.corp.test db.a.test x.a.test x.c.test y.c.test \
    x.d.test h.test own.test x.own.test x.cluster.local 0/26.odd 5.0.0.10.in-addr.arpa \
    6.0.0.10.in-addr.arpa 9.2.0.192.in-addr.arpa \
    5.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa";

pub(super) fn written(loaded: &Loaded) -> String {
    let (mut text, report) = (String::new(), &loaded.warnings);
    let provenance = &report.provenance;
    (provenance.write_corefile(&loaded.sources, &report.left_to_cluster_dns, &mut text)).unwrap();
    text
}

/// Loads the printed text with the same settings, and with no fragments.
#[track_caller]
fn assert_round_trip(files: &Files, settings: Settings, loaded: &Loaded) {
    let text = written(loaded);
    check("printed", &text, "".as_ref()).unwrap_or_else(|report| panic!("{report}\n{text}"));
    files.write("printed", &text);
    let mut loader = Loader::new(Settings {
        corefile: CorefileSource::File(files.path("printed")),
        ..settings
    });
    give(&mut loader, "", &[]);
    let (first, second) = (&loaded.config, loader.start().unwrap().config);

    let without_hosts = |config: &Config| {
        let mut config = config.clone();
        for block in &mut config.blocks {
            let block = Arc::make_mut(block);
            block.hosts.clear();
            (block.directives).retain(|it| !["bind", "hosts", "prometheus"].contains(it));
        }
        config
    };
    assert_eq!(without_hosts(first), without_hosts(&second), "{text}");
    for (first, second) in first.blocks.iter().zip(&second.blocks) {
        for name in NAMES.split(' ').map(wire) {
            let is_within = first.keys.iter().any(|key| key.zone.contains(&name));
            if is_within || !first.rewrite.is_empty() {
                let [first, second] = [first, second].map(|it| Listing::find(&it.hosts, &name));
                assert_eq!(first, second, "{}\n{text}", Zone::from_wire(&name));
            }
        }
    }
}

fn assert_corefile_round_trips(files: &Files, corefile: &str) {
    files.write("Corefile", corefile);
    let mut loader = files.loader();
    give(&mut loader, "", &[]);
    let loaded = loader.start().unwrap_or_else(|report| panic!("{report}"));
    assert_round_trip(files, files.settings(), &loaded);
}

#[test]
fn files_and_variables_are_expanded() {
    let files = Files::new();
    files.write("zones/a", "a.test {\n hosts {\n import ../entries\n }\n}");
    files.write("entries", "10.0.0.1 db.a.test");
    files.write("hosts", "10.0.0.2 other");
    let hosts = files.path("hosts").display().to_string();
    let root = in_block(&format!(
        "hosts {hosts}\nkubernetes {{\nendpoint {{$PATH}}{{%UNSET_IN_TESTS%}}\n}}"
    ));
    assert_corefile_round_trips(&files, &format!("import zones/*\n{root}"));
    assert_corefile_round_trips(&files, "a.test\nwhoami");
}

#[test]
fn every_option_of_every_directive_is_kept() {
    let files = Files::new();
    let loaded = super::fingerprints::load_every_directive(&files);
    let again = check("printed", &written(&loaded), "".as_ref()).unwrap();
    assert_eq!(loaded.config, again.config);
}

#[test]
fn hundreds_of_hosts_keys_and_blocks_still_load() {
    let texts = (0..300).flat_map(|n| {
        let block = format!("z{n}.test {{\nwhoami\n}}");
        let hosts = format!("10.0.{}.{} host.z{n}.test", n / 256, n % 256);
        [(format!("block{n}"), block), (format!("hosts{n}"), hosts)]
    });
    let texts = Vec::from_iter(texts);
    let keys = Vec::from_iter(texts.iter().map(|(key, text)| (&**key, &**text)));
    let files = Files::new();
    let mut loader = files.loader();
    give(&mut loader, "", &keys);
    assert_round_trip(&files, files.settings(), &loader.start().unwrap());
}

#[test]
fn a_text_that_is_too_long_to_load_says_so() {
    let files = Files::new();
    let blocks = (0..100).map(|n| format!("z{n} {{\nrewrite name a b\n}}\n"));
    files.write("Corefile", String::from_iter(blocks));
    for (entries, loads) in [(900, true), (1000, false)] {
        let hosts = String::from_iter((0..entries).map(|n| format!("10.0.0.1 h{n}\n")));
        let mut loader = files.loader();
        give(&mut loader, "", &[("hosts", &hosts)]);
        let text = written(&loader.reload().unwrap());
        assert_eq!(check("printed", &text, "".as_ref()).is_ok(), loads);
        assert_eq!(text.contains("# This is too long to load"), !loads);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_sources_round_trips(
        corefile in select(vec![None, Some(NODE_CACHE), Some(ONE_BLOCK)]),
        upstream in select(vec![UpstreamChoice::Cluster, UpstreamChoice::Host]),
        over_tcp in subsequence(vec![".", "f.test", "cluster.local", "1.0.10.in-addr.arpa"], 0..3),
        coredns in select(vec!["", K3S]),
        keys in subsequence(KEYS, 0..=KEYS.len()).prop_shuffle(),
    ) {
        let files = Files::new();
        if let Some(corefile) = corefile {
            files.write("Corefile", corefile);
        }
        let settings = Settings { upstream, ..files.settings() };
        let over_tcp = over_tcp.iter().map(|zone| zone.parse().unwrap()).collect();
        let mut loader = Loader::new(settings.clone()).forcing_tcp(over_tcp);
        give(&mut loader, coredns, &keys);
        assert_round_trip(&files, settings, &loader.start().unwrap());
    }

    #[test]
    fn any_word_is_spelled_as_it_was_read(
        words in prop::collection::vec(r#"("([a #{}$%\n\t]|\\"|\\\\|\\a){0,5}"|[a"\\{}$,(]{1,4})"#, 1..4),
    ) {
        if let Ok(loaded) = check_text(&in_block(&format!("chaos {}", words.join(" ")))) {
            prop_assert_eq!(&loaded.config, &config(&written(&loaded)));
        }
    }
}
