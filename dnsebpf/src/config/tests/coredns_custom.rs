//! Which keys are left to cluster DNS, and which cannot work on a node.

use super::*;

pub(super) const K3S: &str = ".:53 {
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        fallthrough in-addr.arpa ip6.arpa
    }
    hosts /etc/coredns/NodeHosts {
        fallthrough
    }
    import /etc/coredns/custom/*.override
    forward . /etc/resolv.conf
}
import /etc/coredns/custom/*.server";
const STUB: (&str, &str) = ("a.server", "a.test {\n forward . 10.0.0.1\n}");
const SHOP: (&str, &str) = (
    "shop.override",
    "rewrite name suffix .shop.test .eu.shop.test answer auto",
);
const CLUSTER_DNS: &str = "10.96.0.10:53";
const HOST: &str = "198.51.100.1:53";

/// Gives the loader cluster DNS's Corefile, and keys whose names tell their kinds.
pub(super) fn give(loader: &mut Loader, coredns: &str, keys: &[(&str, &str)]) {
    let fragment = |&(key, text): &(&str, &str)| Fragment {
        name: format!("map/{key}"),
        kind: match key.rsplit('.').next().unwrap() {
            "server" => FragmentKind::Servers,
            "override" => FragmentKind::Override,
            "Corefile" => FragmentKind::Corefile,
            "NodeHosts" => FragmentKind::Hosts,
            "stubDomains" => FragmentKind::StubDomains,
            "upstreamNameservers" => FragmentKind::UpstreamNameservers,
            _ => FragmentKind::Import,
        },
        text: text.into(),
    };
    loader.set_cluster(Cluster {
        service_ips: vec!["10.96.0.10".parse().unwrap()],
        fragments: keys.iter().map(fragment).collect(),
        ..Cluster::default()
    });
    loader.set_api_facts(ApiFacts {
        coredns_corefile: coredns.into(),
        forbidden: vec!["endpointslices".into()],
    });
}

fn load_with(upstream: UpstreamChoice, coredns: &str, keys: &[(&str, &str)]) -> Loaded {
    let files = Files::new();
    let mut loader = Loader::new(Settings {
        upstream,
        ..files.settings()
    });
    give(&mut loader, coredns, keys);
    loader.start().unwrap()
}

fn load(coredns: &str, keys: &[(&str, &str)]) -> Loaded {
    load_with(UpstreamChoice::Cluster, coredns, keys)
}

/// Each key that is left, with its zones if it is left only for some.
fn left(loaded: &Loaded) -> Vec<String> {
    let describe = |left: &LeftToClusterDns| {
        let key = left.source.trim_start_matches("map/").to_owned();
        let zones = left.only_for.iter().flatten();
        zones.fold(key, |text, zone| format!("{text} {zone}"))
    };
    let left = loaded.warnings.left_to_cluster_dns.iter();
    left.map(describe).collect()
}

/// Asserts which name goes to which upstream when `name` is asked.
#[track_caller]
fn assert_sent(loaded: &Loaded, name: &str, sent: &str, upstream: &str) {
    let block = block_for(loaded, name);
    let renamed = block.rewrite.iter().find_map(|it| match &it.rule {
        RewriteRule::Name { rename, .. } => rename.apply(&format!("{name}.")),
        _ => None,
    });
    let name = renamed.as_deref().unwrap_or(name).trim_end_matches('.');
    let takes = |it: &&Forward| it.takes(&wire(name));
    let forward = block.forward.iter().find(takes).unwrap();
    assert_eq!((name, &*upstreams(&forward.to)), (sent, upstream));
}

#[test]
fn a_key_is_left_to_cluster_dns_if_an_import_there_names_it() {
    let both = ["a.server", "shop.override"];
    for (corefile, expected) in [
        (K3S, &both[..]),
        (
            ".:8053 {\n view x {\n expr true\n }\n import custom/*.override\n}\nimport custom/*.server",
            &both,
        ),
        (
            "import \"/opt/mine/*.server\"\r\n(more) {\r\n import *.override\r\n}\r\n. {\r\n import more\r\n}",
            &both,
        ),
        (
            ". {\n template ANY AAAA { rcode NXDOMAIN }\n}\nimport custom/*",
            &["a.server"],
        ),
        (".:53\nimport custom/s???.override", &["shop.override"]),
        (
            "b.test {\n import custom/[^a]*\n}\nimport custom/b*.server",
            &["shop.override"],
        ),
        ("(unused) {\n import custom/*\n}\n. {\n}", &[]),
        ("(a) {\n import a\n}\n. {\n import a\n}", &[]),
        (". {\n # import custom/*.override\n}\nimport zones/*", &[]),
        ("} {\n\"", &[]),
        ("", &[]),
    ] {
        let loaded = load(corefile, &[STUB, SHOP]);
        assert_eq!(left(&loaded), expected, "{corefile}");
        assert_eq!(errors(&loaded), [""; 0]);
        let is_left = |key| expected.contains(&key);
        let stub = if is_left(STUB.0) {
            CLUSTER_DNS
        } else {
            "10.0.0.1:53"
        };
        assert_sent(&loaded, "w.a.test", "w.a.test", stub);
        let shop = if is_left(SHOP.0) {
            "w.shop.test"
        } else {
            "w.eu.shop.test"
        };
        assert_sent(&loaded, "w.shop.test", shop, CLUSTER_DNS);
    }
}

#[test]
fn cluster_dnss_corefile_is_read_however_it_was_typed() {
    let quoted = K3S.replace("import ", "import \"");
    for corefile in [
        K3S.replace('\n', "\r\n"),
        K3S.replace(' ', "\t"),
        K3S.replace('\n', " # a \"comment {\n\n"),
        K3S.replace(".:53 {", ".:53\n{"),
        quoted.replace("ride", "ride\"") + "\"",
        "\u{feff}import custom/*.server\n. {\n import custom/*.override\n}".into(),
    ] {
        // An earlier text must not be kept in its place.
        let files = Files::new();
        let mut loader = files.loader();
        give(&mut loader, ". {\n}", &[STUB, SHOP]);
        give(&mut loader, &corefile, &[STUB, SHOP]);
        let loaded = loader.start().unwrap();
        assert_eq!(left(&loaded), [STUB.0, SHOP.0], "{corefile}");
    }
}

#[test]
fn an_edit_that_cluster_dns_cannot_read_changes_nothing() {
    let files = Files::new();
    let mut loader = files.loader();
    give(&mut loader, K3S, &[STUB, SHOP]);
    loader.start().unwrap();
    settled(&mut loader);
    loader.save().unwrap();
    for broken in [
        K3S.replace("hosts ", "hosts \""),
        K3S.replace("\n}", ""),
        K3S.replace("NodeHosts {", "NodeHosts"),
        format!("\"{K3S}"),
    ] {
        give(&mut loader, &broken, &[STUB, SHOP]);
        assert!(!loader.changed(), "{broken}");
        let mut restarted = files.loader();
        give(&mut restarted, &broken, &[STUB, SHOP]);
        assert_eq!(left(&restarted.start().unwrap()), [STUB.0, SHOP.0]);
    }
}

#[test]
fn a_key_that_is_left_need_not_load_here() {
    let keys = [
        ("a.server", "a.test:8053 {\n acl {\n block\n }\n}"),
        ("b.server", "b.test, 10.1.0.0/16 {\n forward . 127.0.0.1\n}"),
        ("c.server", "cluster.local {\n kubernetes\n}"),
        ("d.server", "# nothing"),
        ("e.override", "cache 5\nfile /etc/zone\nimport f.override"),
        ("f.override", "forward . 10.0.0.1"),
    ];
    let loaded = load(&K3S.replace("*.override", "e.override"), &keys);
    assert_eq!(left(&loaded), keys.map(|(key, _)| key));
    assert_eq!((errors(&loaded).len(), loaded.sources.len()), (0, 6));
    for name in ["b.test", "1.1.1.10.in-addr.arpa", "other.test"] {
        assert_sent(&loaded, name, name, CLUSTER_DNS);
    }
}

#[test]
fn a_zone_that_is_left_keeps_its_rank() {
    let loaded = load(
        "import custom/*.server",
        &[
            STUB,
            ("all.override", "rewrite name suffix .a.test .b.test"),
            ("wider", "test {\n forward . 10.0.0.2\n}"),
            ("rival", "a.test {\n forward . 10.0.0.3\n}"),
        ],
    );
    assert_sent(&loaded, "w.a.test", "w.a.test", CLUSTER_DNS);
    assert_sent(&loaded, "c.test", "c.test", "10.0.0.2:53");
    let backups = |key| {
        let mut blocks = loaded.config.blocks.iter();
        let block = blocks.find(|block| keys(block) == key).unwrap();
        upstreams(&block.forward.last().unwrap().fallback)
    };
    assert_eq!([backups(".:53"), backups("a.test.:53")], [HOST, ""]);
    assert!(matches!(errors(&loaded)[..], [error] if error.starts_with("map/rival:1")));
}

#[test]
fn keys_apply_to_the_names_that_do_not_go_to_cluster_dns() {
    let reverse = ("r.server", "10.0.0.0/8 {\n forward . 127.0.0.1\n}");
    let cluster = ("c.override", "rewrite name a.cluster.local b.cluster.local");
    let keys = [STUB, reverse, SHOP, cluster];
    let nameservers = [("upstreamNameservers", r#"["198.51.100.1"]"#)];
    for loaded in [
        load_with(UpstreamChoice::Host, K3S, &keys),
        load(K3S, &[&nameservers[..], &keys].concat()),
    ] {
        assert_eq!(errors(&loaded), [""; 0]);
        assert_eq!(
            left(&loaded),
            [
                "r.server",
                "shop.override cluster.local. in-addr.arpa. ip6.arpa.",
                "c.override cluster.local. in-addr.arpa. ip6.arpa."
            ]
        );
        assert_sent(&loaded, "w.a.test", "w.a.test", "10.0.0.1:53");
        assert_sent(&loaded, "w.shop.test", "w.eu.shop.test", HOST);
        assert_sent(&loaded, "a.cluster.local", "a.cluster.local", CLUSTER_DNS);
    }

    // An override that only the node has can take the root away from cluster DNS.
    let only_shop = K3S.replace("*.override", "shop.override");
    let loaded = load(&only_shop, &[SHOP, ("z.override", "forward . 10.0.0.9")]);
    assert_sent(&loaded, "w.shop.test", "w.eu.shop.test", "10.0.0.9:53");
}

#[test]
fn a_block_with_several_destinations_is_divided() {
    let corefile = ". cluster.local {
        forward in.out.test 10.96.0.10
        forward out.test 10.0.0.2
        forward . __PILLAR__CLUSTER__DNS__ {
            except other.test
        }
        forward . 10.0.0.3
    }";
    let keys = [
        ("Corefile", corefile),
        STUB,
        ("b.server", "b.out.test {\n forward . 10.0.0.4\n}"),
        ("w.override", "rewrite name substring w. v. answer auto"),
    ];
    let loaded = load(K3S, &keys);
    assert_eq!(
        left(&loaded),
        ["a.server", "w.override . cluster.local. in.out.test."]
    );
    for (name, sent, upstream) in [
        ("w.test", "w.test", CLUSTER_DNS),
        ("w.a.test", "w.a.test", CLUSTER_DNS),
        ("w.out.test", "v.out.test", "10.0.0.2:53"),
        ("w.b.out.test", "w.b.out.test", "10.0.0.4:53"),
        ("w.in.out.test", "w.in.out.test", CLUSTER_DNS),
        ("w.other.test", "v.other.test", "10.0.0.3:53"),
    ] {
        assert_sent(&loaded, name, sent, upstream);
    }

    let corefile = ". cluster.local {\n forward cluster.local 10.96.0.10\n forward . 10.0.0.3\n}";
    let loaded = load(K3S, &[("Corefile", corefile), keys[3]]);
    assert_sent(&loaded, "w.cluster.local", "w.cluster.local", CLUSTER_DNS);
    assert_sent(&loaded, "w.test", "v.test", "10.0.0.3:53");
}

#[test]
fn a_name_that_cluster_dns_would_rewrite_again_goes_there_as_it_was_asked() {
    let rules = "rewrite name once.test c.cluster.local
        rewrite name twice.test a.cluster.local
        rewrite name suffix .apps.test .apps.cluster.local answer auto
        rewrite name regex (.*).odd.test {1}.apps.cluster.local answer auto
        rewrite name a.cluster.local b.cluster.local
        rewrite name suffix .apps.cluster.local .eu.cluster.local answer auto";
    let loaded = load_with(UpstreamChoice::Host, K3S, &[("r.override", rules)]);
    assert_sent(&loaded, "once.test", "c.cluster.local", CLUSTER_DNS);
    assert_sent(&loaded, "twice.test", "twice.test", CLUSTER_DNS);
    assert_sent(&loaded, "w.apps.test", "w.apps.test", CLUSTER_DNS);
    let warnings: Vec<_> = loaded.warnings.warnings().collect();
    assert!(matches!(&warnings[..], [only] if only.contains("{1}.apps.cluster.local.")));
}

#[test]
fn node_hosts_are_left_only_where_cluster_dns_may_answer_otherwise() {
    let hosts = ("NodeHosts", "172.18.0.2 node-1 registry.a.test");
    let is_left = |loaded: Loaded| {
        let is_left = left(&loaded).contains(&"NodeHosts".to_owned());
        assert_eq!(loaded.config.blocks[0].hosts.is_empty(), is_left);
        is_left
    };
    let elsewhere = ("b.server", "b.test {\n acl {\n block\n }\n}");
    assert!(!is_left(load(K3S, &[elsewhere, hosts])));
    assert!(is_left(load(K3S, &[STUB, hosts])));
    assert!(is_left(load(K3S, &[SHOP, hosts])));
    let on_host = load_with(UpstreamChoice::Host, K3S, &[SHOP, hosts]);
    assert!(!is_left(on_host));
    let unread = K3S.replace("NodeHosts", "other");
    assert!(!is_left(load(&unread, &[SHOP, hosts])));
}

#[test]
fn an_edit_of_cluster_dnss_corefile_is_followed_and_outlasts_a_restart() {
    let files = Files::new();
    let mut loader = files.loader();
    give(&mut loader, "", &[SHOP]);
    let applied = loader.start().unwrap();
    give(&mut loader, K3S, &[SHOP]);
    assert!(loader.changed());
    assert_eq!(left(&loader.reload().unwrap()), [SHOP.0]);
    loader.save().unwrap();
    let restarted = files.loader().start().unwrap();
    assert_eq!(left(&restarted), [SHOP.0]);
    assert_eq!(restarted.config, load("", &[]).config);

    give(&mut loader, "", &[SHOP]);
    let proposal = loader.propose(Objections::new()).unwrap();
    assert!(!proposal.is_last_good && proposal.edits.contains_key("map/shop.override"));
    assert_eq!(proposal.config, applied.config);
}

#[test]
fn a_fragment_that_cannot_work_on_a_node_is_set_aside() {
    let plain = load("", &[]).config;
    for address in [
        "127.0.0.1",
        "127.0.0.53:5353",
        "::1",
        "[::ffff:127.0.0.1]:53",
        "0.0.0.0",
        "[::]:53",
    ] {
        let forward = format!("forward . 10.0.0.1 {address}");
        let loaded = load(
            "",
            &[
                ("stubDomains", &format!(r#"{{"s.test": ["{address}"]}}"#)),
                ("upstreamNameservers", &format!(r#"["{address}"]"#)),
                ("a.server", &format!("a.test {{\n{forward}\n}}")),
                ("b.override", &forward),
                ("c.override", &format!("forward . tls://{address}")),
            ],
        );
        let errors = errors(&loaded);
        let count = errors.iter().filter(|it| it.contains("loopback")).count();
        assert_eq!((count, &loaded.config), (5, &plain), "{errors:?}");
    }

    let keys = [
        ("a.server", "a.test {\n kubernetes\n}"),
        ("b.server", "b.test {\n kubernetes {\n noendpoints\n }\n}"),
    ];
    let loaded = load("", &keys);
    let cause = "map/a.server:2: `kubernetes` needs to list and watch endpointslices";
    assert!(matches!(errors(&loaded)[..], [error] if error.starts_with(cause)));
}

#[test]
fn a_labelled_import_may_forward_to_a_server_on_the_node() {
    let load = |address| {
        let import = format!("a.test {{\n forward . {address}\n}}");
        load("", &[("labelled", &import)])
    };
    for address in ["127.0.0.1:8600", "127.0.0.53:53", "[::1]:54", "0.0.0.0:54"] {
        assert_sent(&load(address), "a.test", "a.test", address);
    }
    for itself in ["127.0.0.1", "::1", "[::ffff:127.0.0.1]:53", "0.0.0.0", "::"] {
        let loaded = load(itself);
        assert!(matches!(errors(&loaded)[..], [error] if error.contains("loopback")));
        assert_sent(&loaded, "a.test", "a.test", CLUSTER_DNS);
    }
}

#[test]
fn what_is_written_for_the_node_may_forward_to_loopback() {
    let files = Files::new();
    files.write("resolv.conf", "nameserver 127.0.0.53\n");
    files.write("kube-dns/stubDomains", r#"{"consul": ["127.0.0.1:8600"]}"#);
    let mut loader = Loader::new(Settings {
        kube_dns_dir: Some(files.path("kube-dns")),
        ..files.settings()
    });
    let keys = [
        ("Corefile", ". {\n forward . 127.0.0.1:5353\n}"),
        ("a.server", "a.test {\n forward . /etc/resolv.conf\n}"),
    ];
    give(&mut loader, "", &keys);
    let loaded = loader.start().unwrap();
    assert_sent(&loaded, "w.consul", "w.consul", "127.0.0.1:8600");
    assert_sent(&loaded, "a.test", "a.test", "127.0.0.53:53");
    assert_sent(&loaded, "b.test", "b.test", "127.0.0.1:5353");
}
