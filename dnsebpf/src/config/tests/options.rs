//! Every option and form of argument that CoreDNS 1.14.7 has, for the directives that we accept.
//!
//! `hosts`, `template`, `rewrite`, `dnstap` and `forward`'s TLS have tests of their own.

use super::*;

/// Each directive, with lines for its braces. No two of these, nor one and the bare directive, may
/// mean the same.
const OPTIONS: &[(&str, &str)] = &[
    ("bind 10.0.0.1 10.0.0.2", "except 10.0.0.1"),
    (
        "cache",
        "success 2000 | success 2000 60 | success 2000 60 0 | success -1 | success 2000 9999999999
        | denial 2000 | denial 2000 60 | denial 2000 60 0
        | prefetch 5 | prefetch 5 2m | prefetch 5 2m 20%
        | serve_stale | serve_stale 2h | serve_stale 2h immediate | serve_stale 2h IMMEDIATE 30s
        | serve_stale 2h immediate 0 | serve_stale 2h immediate 30s 1m | serve_stale 2h verify
        | serve_stale 2h verify 100ms | serve_stale 2h verify 0 30s | serve_stale 2h verify 1s 30s
        | serve_stale 2h verify 1s 30s 5m | serve_stale_policy prefer_positive\nserve_stale
        | servfail 0 | servfail 5m | disable success | disable denial | disable denial a.test
        | keepttl",
    ),
    (
        "dns64",
        "prefix 2001:db8::/32 | prefix 2001:db8::/72 | translate_all | allow_ipv4",
    ),
    (
        "errors",
        "consolidate 1m a | consolidate 0 a | consolidate 1m a warning | consolidate 1m a info
        | consolidate 1m a debug | consolidate 1m a show_first | consolidate 1m b error show_first",
    ),
    (
        "forward . 10.0.0.1",
        "except a.test 10.0.0.0/8 | force_tcp | prefer_udp | expire 0 | max_age 1m
        | max_idle_conns 5 | read_timeout 5s | max_fails 0 | max_connect_attempts 3
        | policy round_robin | policy sequential | health_check 1s | health_check 1s no_rec
        | health_check 1s domain a.test | health_check 1s domain a.test no_rec | max_concurrent 9
        | next NXDOMAIN refused | next_on_nodata | failfast_all_unhealthy_upstreams
        | failover SERVFAIL REFUSED | source_address 10.0.0.2",
    ),
    ("health", "lameduck 5s"),
    (
        "kubernetes a.test b.test",
        "endpoint http://10.0.0.1 | kubeconfig /k | kubeconfig /k context | namespaces a b
        | namespace_labels a in (b, c) | labels a=b | pods insecure | pods verified
        | endpoint_pod_names | ttl 0 | ttl 3600 | noendpoints | fallthrough | fallthrough a.test
        | ignore empty_service | multicluster b.test | zonal | startup_timeout 1s",
    ),
    ("loadbalance", "prefer 10.0.0.0/8 fd00::/8"),
    (
        "log",
        "class success | class denial | class error | class denial error",
    ),
    ("ready", "monitor continuously"),
    (
        "timeouts",
        "read 9s | read 10 | write 1m | idle 24h | maxtcpqueries 1 | maxtcpqueries 128",
    ),
];

/// Pairs that mean the same.
const EQUALS: &[(&str, &str)] = &[
    ("bufsize", "bufsize 1232"),
    ("bufsize 512\nbufsize 4096", "bufsize 512"),
    ("cache 30 .", "cache 30"),
    ("cache {\nprefetch 0\n}", "cache"),
    ("cache {\nserve_stale 0 immediate 9s\n}", "cache"),
    (
        "cache {\nserve_stale 1h verify 1s 9s 9s\nserve_stale\n}",
        "cache {\nserve_stale 1h\n}",
    ),
    ("chaos a b\nchaos c", "chaos a b"),
    (
        "dns64 2001:db8::/96\ndns64 {\nallow_ipv4\n}",
        "dns64 {\nprefix 2001:db8::/96\nallow_ipv4\n}",
    ),
    ("errors stdout", "errors"),
    (
        "forward . dns://10.0.0.1:53 [fd00::1]",
        "forward . 10.0.0.1 fd00::1",
    ),
    (
        "forward . fd00::1%eth0 dns://[fd00::2%eth0]:54",
        "forward . fd00::1 [fd00::2]:54",
    ),
    (
        "forward . 10.0.0.1 {\npolicy random\nresolver 10.0.0.2:54 fd00::2\n}",
        "forward . 10.0.0.1",
    ),
    (
        "forward . 10.0.0.1 {\nsource_address 0.0.0.0\n}",
        "forward . 10.0.0.1",
    ),
    ("health :8080", "health"),
    (
        "kubernetes {\npods disabled\nignore\nmulticluster\n}",
        "kubernetes",
    ),
    ("loadbalance round_robin {\nprefer\n}", "loadbalance"),
    (
        "loadbalance {\nprefer 10.0.0.0/8\n}\nloadbalance",
        "loadbalance {\nprefer 10.0.0.0/8\n}",
    ),
    ("log . {\nclass all\n}", "log"),
    ("nsid a b", "nsid \"a b\""),
    ("prometheus localhost:9153", "prometheus"),
    ("ready :8181 {\nmonitor until-ready\n}", "ready"),
    ("reload 2s 1s", "reload"),
    (
        "timeouts {\nidle 30\nmaxtcpqueries -1\n}",
        "timeouts {\nidle 30s\n}",
    ),
    ("whoami\nwhoami", "whoami"),
];

const WARNINGS: &[(&str, &str)] = &[
    ("autopath @kubernetes", "no effect"),
    ("bufsize\nbufsize", "the block's first one applies"),
    ("cache {\nsuccess 1 2 3 4\n}", "`4`"),
    ("debug", "no effect"),
    ("errors {\nstacktrace\n}", "no effect"),
    ("forward . unbound:5353", "unbound. is a host name"),
    (
        "forward . fd00::1 {\nsource_address 10.0.0.2\n}",
        "the other address family",
    ),
    (
        "forward . 10.0.0.1 {\nsource_address 169.254.20.10\n}",
        "is steered",
    ),
    ("forward . 10.0.0.1 {\nread_timeout 1m\n}", "30s at most"),
    ("health node-1:8080", "node-1. is a host name"),
    ("kubernetes {\napiserver_burst 5\n}", "no effect"),
    ("kubernetes {\napiserver_max_inflight 5\n}", "no effect"),
    ("kubernetes {\napiserver_qps 0.5\n}", "no effect"),
    ("kubernetes {\nendpoint http://a http://b\n}", "`http://b`"),
    (
        "loadbalance weighted /absent {\nreload 9s\n}",
        "cannot read /absent",
    ),
    ("log . {/geoip/city/name}", "{/forward/upstream}"),
    ("metadata a.test", "no effect"),
    ("multisocket 4", "no effect"),
    ("pprof :6053 {\nblock 2\n}", "no effect"),
    ("prometheus {\nruntime_metrics\n}", "no effect"),
    ("prometheus {\ntls /absent\n}", "cannot read /absent"),
    ("reload 30s 15s", "no effect"),
    ("shed", "no effect"),
    (
        "trace datadog a:1 {\nevery 5\nservice a\nclient_server\n}",
        "no effect",
    ),
];

/// Each with the line of the Corefile at fault.
const MISTAKES: &[(&str, u32, &str)] = &[
    (
        "cache {\nserve_stale 1h immediate 1.5s\n}",
        3,
        "whole number of seconds",
    ),
    (
        "cache {\nserve_stale 1h immediate 1s 6m\n}",
        3,
        "more than 300s",
    ),
    (
        "cache {\nserve_stale 1h immediate 1s 1s 1s\n}",
        3,
        "takes no argument",
    ),
    (
        "cache {\nserve_stale 1h outage 1s\n}",
        3,
        "takes no argument",
    ),
    (
        "cache {\nserve_stale\nserve_stale_policy positive\n}",
        4,
        "prefer_positive",
    ),
    (
        "cache {\nserve_stale_policy prefer_positive\n}",
        2,
        "needs `serve_stale`",
    ),
    (
        "forward . 10.0.0.1 {\nsource_address eth0\n}",
        3,
        "not an IP address",
    ),
    (
        "forward . 10.0.0.1 policy sequential",
        2,
        "`policy` is not an IP address",
    ),
    ("forward . fe80::53%", 2, "not an IP address"),
    (
        "kubernetes a.test {\nmulticluster b.test\n}",
        3,
        "not one of the zones",
    ),
    ("kubernetes {\nlabels a in b\n}", 3, "a list of values"),
    (
        "kubernetes {\nnamespace_labels a b\n}",
        3,
        "selector is wrong",
    ),
    (
        "kubernetes {\nzonal\nnoendpoints\n}",
        2,
        "remove `noendpoints`",
    ),
    (
        "loadbalance weighted /absent {\nreload 0\n}",
        2,
        "cannot read /absent",
    ),
    ("prometheus {\ntls\n}", 3, "needs a file"),
    ("shed\nshed", 3, "may have only one"),
    ("timeouts {\nmaxtcpqueries 0\n}", 3, "nor -1"),
    ("timeouts {\nread 0\n}", 3, "less than 1s"),
];

fn warnings(loaded: &Loaded) -> Vec<String> {
    loaded.warnings.warnings().collect()
}

#[test]
fn every_option_loads_and_has_a_meaning_of_its_own() {
    for (directive, options) in OPTIONS {
        let mut seen = vec![("", config(&in_block(directive)))];
        for option in options.split('|').map(str::trim) {
            let text = in_block(&format!("{directive} {{\n{option}\n}}"));
            let loaded = check_text(&text).unwrap_or_else(|report| panic!("{report}"));
            assert_eq!(warnings(&loaded), [""; 0], "{text}");
            let same = seen.iter().find(|(_, other)| *other == loaded.config);
            assert_eq!(same.map(|(other, _)| other), None, "{text}");
            seen.push((option, loaded.config));
        }
    }
}

#[test]
fn other_spellings_mean_the_same() {
    for (one, other) in EQUALS {
        assert_eq!(config(&in_block(one)), config(&in_block(other)), "{one}");
    }
}

#[test]
fn what_cannot_apply_gets_one_warning() {
    for (directives, cause) in WARNINGS {
        let loaded = check_text(&in_block(directives));
        let lines = warnings(&loaded.unwrap_or_else(|report| panic!("{report}")));
        let is_named = lines.len() == 1 && lines[0].contains(cause);
        assert!(is_named, "{directives}: {lines:?}");
    }
}

#[test]
fn a_mistake_gets_its_line_and_its_cause() {
    for (directives, line, cause) in MISTAKES {
        assert_refused(&in_block(directives), &format!("Corefile:{line}: error"));
        assert_refused(&in_block(directives), cause);
    }
}

#[test]
fn an_extension_stays_with_its_own_block() {
    let text = "a {\ntimeouts {\nmaxtcpqueries 7\n}\n}\nb {\ntimeouts {\nidle 10s\n}\n}";
    let config = config(text);
    forget_unused();
    let limits = config
        .blocks
        .iter()
        .map(|it| it.extension().max_tcp_queries);
    assert_eq!(Vec::from_iter(limits), [Some(7), None]);
}

#[test]
fn an_empty_resolv_conf_is_skipped_unless_it_is_all_there_is() {
    let files = Files::new();
    files.write("empty", "# No servers yet.\n");
    let empty = files.path("empty").display().to_string();
    files.write("Corefile", in_block(&format!("forward . {empty}")));
    let report = files.loader().reload().err().unwrap().to_string();
    assert!(report.contains("it lists no nameserver"), "{report}");

    files.write("Corefile", in_block(&format!("forward . {empty} 10.0.0.1")));
    let mut loader = files.loader();
    let asked = |loaded: Loaded| upstreams(&loaded.config.blocks[0].forward[0].to);
    assert_eq!(asked(settled(&mut loader)), "10.0.0.1:53");
    files.write("empty", "nameserver 10.0.0.2\n");
    assert_eq!(asked(follow(&mut loader)), "10.0.0.2:53 10.0.0.1:53");
}

#[test]
fn node_caches_interface_stands_for_the_steered_addresses() {
    assert_eq!(block("bind nodelocaldns"), block("bind 169.254.20.10"));
}

#[test]
fn a_web_configuration_is_refused_with_its_cause() {
    let read = |text: &str| web::WebConfig::read("/web.yml".as_ref(), &|_| Ok(text.into()));
    for plain in [
        "",
        "tls_server_config:\n",
        "http_server_config: {http2: false}",
    ] {
        assert!(read(plain).unwrap().tls.is_none(), "{plain}");
    }
    for (text, cause) in [
        ("basic_auth_user: {a: b}", "basic_auth_user"),
        ("basic_auth_users: {a: secret}", "not a bcrypt hash"),
        (
            "http_server_config: {headers: {Server: a}}",
            "cannot be set",
        ),
        (
            "http_server_config: {headers: {X-Frame-Options: a}}",
            "deny or",
        ),
        ("rate_limit: {interval: soon}", "not a duration"),
        (
            "tls_server_config: {key: secret}",
            "neither cert_file nor cert",
        ),
        (
            "tls_server_config: {key: secret, cert: a}",
            "not in PEM form",
        ),
        (
            "tls_server_config: {key: secret, min_version: SSL3}",
            "SSL3",
        ),
    ] {
        let error = format!("{:#}", read(text).err().expect(text));
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
}

#[test]
fn bind_needs_an_address_in_any_of_its_lines() {
    let (files, emptied) = (Files::new(), "bind 127.0.0.1 {\nexcept 127.0.0.1\n}");
    files.write("Corefile", in_block(emptied));
    let report = files.loader().reload().err().unwrap().to_string();
    assert!(report.contains(":2: error: `bind` leaves no"), "{report}");

    files.write("Corefile", in_block(&format!("{emptied}\nbind 127.0.0.2")));
    let config = files.loader().reload().unwrap().config;
    assert_eq!(format!("{:?}", config.blocks[0].bind), "[127.0.0.2]");
}
