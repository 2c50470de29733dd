//! Fingerprints and origins as release 0.1.0 computes them.
//!
//! A new instance takes over a kernel cache entry only if it computes the origin that is stored in
//! the entry. If a value here changes, every node starts with an empty cache after the upgrade. Add
//! cases for new options, and never edit an existing value.

use super::*;

const COREFILE: &str = include_str!("fingerprints.Corefile");

fn hex(value: u64) -> String {
    format!("{value:016x}")
}

/// Replaces the host name that `chaos` records, which differs from one machine to the next.
fn portable_fingerprint(block: &Block) -> u64 {
    let mut block = block.clone();
    let Some(chaos) = &mut block.chaos else {
        return block.fingerprint;
    };
    chaos.hostname = "node-1".into();
    block.with_fingerprint().fingerprint
}

fn every_directive() -> Arc<Config> {
    load_every_directive(&Files::new()).config
}

pub(super) fn load_every_directive(files: &Files) -> Loaded {
    files.write("hosts", "192.0.2.11 file.hosts.test\n");
    files.write(
        "resolv.conf",
        "nameserver 198.51.100.1\nnameserver fe80::1%3\n",
    );
    files.write(
        "weights",
        "www.test\n192.0.2.2 3\n2001:db8::2 1\n192.0.2.1 255\napi.test\n192.0.2.3 2\n",
    );
    let text = COREFILE.replace("DIR", files.0.path().to_str().unwrap());
    let loaded = check("Corefile", &text, files.0.path());
    loaded.unwrap_or_else(|report| panic!("{report}"))
}

#[test]
fn every_directive_keeps_its_released_fingerprint() {
    let config = every_directive();
    let released: Vec<&str> = COREFILE
        .lines()
        .filter_map(|line| line.strip_prefix("# = "))
        .collect();
    assert_eq!(config.blocks.len(), released.len());
    for (block, released) in config.blocks.iter().zip(released) {
        let fingerprint = hex(portable_fingerprint(block));
        assert_eq!(fingerprint, released, "{}", keys(block));
    }
}

#[test]
fn the_released_fingerprints_cover_every_directive() {
    let config = every_directive();
    for name in directive_names() {
        let uses_it = |block: &Arc<Block>| block.directives.contains(&name);
        assert!(
            config.blocks.iter().any(uses_it),
            "add a block with `{name}` to fingerprints.Corefile"
        );
    }
}

#[test]
fn the_built_in_corefile_and_fragments_keep_their_released_fingerprints() {
    let fragment = |name: &str, kind, text: &str| Fragment {
        name: name.into(),
        kind,
        text: text.into(),
    };
    let backup = "backup.test {\n forward . 192.0.2.1 {\n fallback __PILLAR__CLUSTER__DNS__\n }\n}";
    let stub = r#"{"stub.test": ["192.0.2.2"]}"#;
    let files = Files::new();
    let mut loader = files.loader();
    loader.set_cluster(Cluster {
        service_ips: vec![[10, 96, 0, 10].into()],
        endpoints: vec![([10, 244, 0, 2], 53).into()],
        fragments: vec![
            fragment("stub", FragmentKind::StubDomains, stub),
            fragment("backup", FragmentKind::Servers, backup),
            fragment("hosts", FragmentKind::Hosts, "192.0.2.3 node.test"),
        ],
    });
    let config = loader.reload().unwrap().config;
    let blocks = config.blocks.iter().chain([&config.cluster_dns_pods]);
    let fingerprints: Vec<String> = blocks
        .map(|block| format!("{} {}", keys(block), hex(block.fingerprint)))
        .collect();
    let released = [
        "cluster.local.:53 cb7dc7b66b702f84",
        "in-addr.arpa.:53 8f277cde83edfd11",
        "ip6.arpa.:53 41aeca43bbc1e202",
        ".:53 3b2e8ce4480a86cb",
        "stub.test.:53 96e5cc7e459fe1d7",
        "backup.test.:53 f0055ace4434cf32",
        ".:53 4218a26e7797baa8",
    ];
    assert_eq!(fingerprints, released);
}

#[test]
fn each_kind_of_hosts_answer_keeps_its_released_origin() {
    let block = block(
        "hosts {
            192.0.2.1 one.test both.test *.apps.test
            2001:db8::1 both.test
            ttl 60
            fallthrough other.test
        }",
    );
    let origin = |name| hex(block.origin(&wire(name)));
    assert_eq!(origin("one.test"), "0c999426c7c4e9f1");
    assert_eq!(origin("both.test"), "054c2c26374578db");
    assert_eq!(origin("a.apps.test"), "0c999426c7c4e9f1");
    assert_eq!(origin("1.2.0.192.in-addr.arpa"), "786a1e5a2cdf9930");
    assert_eq!(origin("unlisted.test"), "faeabf828253346d");
    assert_eq!(origin("other.test"), "97486bb291850903");
    assert_eq!(origin("other.test"), hex(block.fingerprint));
}
