use super::*;

#[test]
fn keys_take_schemes_ports_commas_and_cidrs() {
    let config = config(
        "dns://A.test b.test:1053,\n  c.test.\n{\n}\n10.0.4.0/22 fd00::/15:54 {\n}\n:55 {\n}",
    );
    assert_eq!(
        keys(&config.blocks[0]),
        "a.test.:53 b.test.:1053 c.test.:53"
    );
    assert_eq!(
        keys(&config.blocks[1]),
        "4.0.10.in-addr.arpa.:53 5.0.10.in-addr.arpa.:53 6.0.10.in-addr.arpa.:53 7.0.10.in-addr.arpa.:53 \
         0.0.d.f.ip6.arpa.:54 1.0.d.f.ip6.arpa.:54"
    );
    assert_eq!(keys(&config.blocks[2]), ".:55");
}

#[test]
fn a_lone_block_may_omit_its_braces() {
    assert_eq!(
        config(".\nerrors\ncache 30 { keepttl }"),
        config(&in_block("errors\ncache 30 {\n keepttl\n}"))
    );
}

#[test]
fn options_may_share_a_line_with_their_braces_and_with_each_other() {
    for (short, long) in [
        (
            "template ANY AAAA { rcode NXDOMAIN }",
            "template ANY AAAA {\n rcode NXDOMAIN\n}",
        ),
        (
            "template IN A { rcode REFUSED fallthrough }",
            "template IN A {\n rcode REFUSED\n fallthrough\n}",
        ),
        (
            "forward . 10.0.0.1 { max_fails 1 policy sequential }",
            "forward . 10.0.0.1 {\n max_fails 1\n policy sequential\n}",
        ),
        ("template IN A dns://a.test:53", "template IN A a.test"),
    ] {
        assert_eq!(block(short), block(long));
    }
    assert_eq!(
        block("template IN A {\n match a{\n}").template[0].patterns[0].as_str(),
        "a{"
    );
}

#[test]
fn slips_that_coredns_survives_get_a_warning() {
    for (text, cause) in [
        (". {\n}\n}\n# end\n", "stray `}`"),
        (". {\n cache {\n keepttl\n }\n", "never closed"),
        (". {\n}\nEOF", "`EOF` has no `{ ... }` block"),
        ("a.test; b.test {\n}", "it contains ';'"),
        ("{$DNSEBPF_UNSET} {\n}\n. {\n}", "the zone is empty"),
    ] {
        assert_warns(text, cause);
        assert_eq!(config(text).blocks.len(), 1, "{text}");
    }
    for (directives, cause) in [
        ("hosts {\n 10.0.0.1\n}", "no name follows"),
        ("hosts {\n fallthru\n}", "did you mean `fallthrough`?"),
        (
            "hosts {\n a.test 10.0.0.1\n}",
            "`a.test` is not an IP address",
        ),
        ("hosts {\n 10.0.0.1 a*.test\n}", "whole first label"),
        ("hosts {\n ttl 5 seconds\n}", "ignores the rest"),
        ("template IN A a.test, b.test", "so it is ignored"),
        ("rewrite name regex (a) {2}.test", "`{2}` refers to a group"),
        ("rewrite name (.*).test b.test", "is not a domain name"),
        ("rewrite name suffix .test", "a word short"),
        (
            "rewrite edns0 local set 0xffee {a/b} revert",
            "has no value",
        ),
    ] {
        assert_warns(&in_block(directives), cause);
    }
}

#[test]
fn quotes_and_comments() {
    let nsid = |words: &str| block(&format!("nsid {words}")).nsid.clone().unwrap();
    assert_eq!(nsid("a#b"), "a");
    assert_eq!(nsid(r#""a # \"b\" \d {""#), r#"a # "b" \d {"#);
    assert_eq!(nsid("\"two\nlines\" more"), "two\nlines more");
    assert_eq!(nsid(r#"a"b 'c' {1} "}""#), r#"a"b 'c' {1} }"#);
}

#[test]
fn snippets_work_at_every_level() {
    let imported = "(tcp) {\n force_tcp\n}\n(out) {\n forward . 10.0.0.1 {\n import tcp\n }\n}\n\
                    (all) {\n . {\n import out\n }\n}\nimport all";
    assert_eq!(
        config(imported),
        config(&in_block("forward . 10.0.0.1 {\n force_tcp\n}"))
    );
}

#[test]
fn variables_are_expanded() {
    let template = "__PILLAR__DNS__DOMAIN__:53 {\n bind __PILLAR__LOCAL__DNS__ __PILLAR__DNS__SERVER__\n \
                    health __PILLAR__LOCAL__DNS__:8080\n prometheus __PROMETHEUS__ENDPOINT__\n}";
    let finished =
        "cluster.local {\n bind 169.254.20.10\n health 169.254.20.10:8080\n prometheus :9253\n}";
    assert_eq!(config(template), config(finished));

    let text = in_block("kubernetes {\nendpoint {$PATH}-{%PATH%}{$DNSEBPF_UNSET}\n}");
    let loaded = check("Corefile", &text, "".as_ref()).unwrap();
    let path = std::env::var("PATH").unwrap();
    let kubernetes = loaded.config.blocks[0].kubernetes.as_ref().unwrap();
    assert_eq!(kubernetes.endpoint, Some(format!("{path}-{path}")));
    assert!(
        loaded
            .warnings
            .to_string()
            .contains("DNSEBPF_UNSET is not set")
    );
}

#[test]
fn every_error_is_shown_with_its_line_and_a_caret() {
    let report =
        check_text(". {\n\tcahce 30\n\tforward . 10.0.0.256 {\n\t\tforce_tpc\n\t}\n}\n}\na {\n}")
            .unwrap_err();
    let expected = "\
Corefile:2: error: unknown directive `cahce`; did you mean `cache`?
    2 |  cahce 30
      |  ^^^^^
Corefile:3: error: `10.0.0.256` is not an IP address with an optional port
    3 |  forward . 10.0.0.256 {
      |            ^^^^^^^^^^
Corefile:4: error: `forward` has no option `force_tpc`; did you mean `force_tcp`?
    4 |   force_tpc
      |   ^^^^^^^^^
Corefile:7: error: stray `}` closes nothing: the last block already ended on line 6
    7 | }
      | ^";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn mistakes_of_grammar_are_named() {
    for (text, cause) in [
        ("", "there is no server block"),
        ("# only a comment", "there is no server block"),
        (". { whoami }", "a line of its own"),
        (". {\n whoami", ":1: error: this `{` is never closed"),
        (".:53{\n whoami\n}", "put a space before `{`"),
        (
            ". {\n nsid \"open\n}",
            ":2: error: this quote is never closed",
        ),
        (
            ". {\n cache\n {\n keepttl\n }\n}",
            "end of its directive's line",
        ),
        ("{\n}", "follows no zone"),
        (
            ". {\n}\nforward . 10.0.0.1",
            "`forward` is outside any server block",
        ),
        (
            "cache 30\nforward . 10.0.0.1",
            "`cache` is outside any server block",
        ),
        ("tls://. {\n}", "tls:// listeners"),
        (".:65536 {\n}", "from 1 to 65535"),
        ("a..test {\n}", "empty label"),
        (
            ". {\n import later\n}\n(later) {\n}",
            "defined before its use",
        ),
        ("(a) {\n}\n(a) {\n}\n. {\n}", "defined twice"),
        ("(a) {\n import a\n}\n. {\n import a\n}", "import cycle"),
        (". {\n import a b\n}", "takes one snippet"),
        (
            ". {\n bind __PILLAR__LOCAL__IP__\n}",
            "__PILLAR__ variable that is unknown",
        ),
        (
            "a.test {\n}\nA.test. {\n}",
            ":3: error: the zone a.test. is already served on port 53 by the block at Corefile:1",
        ),
        (". {\n bind 10.0.0.1\n}\n. {\n}", "already served"),
    ] {
        assert_refused(text, cause);
    }
    assert_eq!(
        config(". {\n bind 10.0.0.1\n}\n. {\n bind 10.0.0.2\n}\n.:54 {\n}")
            .blocks
            .len(),
        3
    );
}

#[test]
fn limits_refuse_instead_of_exhausting_the_node() {
    let addresses: String = (0..3000).map(|n| format!("fd00::{n} a.test\n")).collect();
    assert_refused(
        &in_block(&format!("hosts {{\n{addresses}}}")),
        "more addresses than the limit",
    );
    let snippets = |count: usize, copies: usize| {
        let level = |n: usize| {
            format!(
                "(s{}) {{\n{}}}\n",
                n + 1,
                format!("import s{n}\n").repeat(copies)
            )
        };
        format!(
            "(s0) {{\n}}\n{}{}",
            (0..count).map(level).collect::<String>(),
            in_block(&format!("import s{count}"))
        )
    };
    assert_refused(&snippets(20, 1), "imports nest deeper than the limit");
    assert_refused(&snippets(10, 10), "more imports than the limit");
    assert_refused(&"a {\n".repeat(100_000), "braces nest deeper");
    assert_refused(&"a ".repeat(300_000), "limit of 200000 words");
    assert_refused(
        &(0..5000)
            .map(|n| format!("z{n} {{\n}}\n"))
            .collect::<String>(),
        "more zones than the limit",
    );
    assert_refused(
        &in_block(&format!("rewrite name regex {} b", "a".repeat(20_000))),
        "longer than 10000 bytes",
    );
    assert_refused(
        &in_block("rewrite name regex (a{1000}){1000} b"),
        "too complex",
    );
    assert_refused(
        &in_block(&"wrong\n".repeat(1000)),
        "stopped after 50 errors",
    );
    assert!(
        read_text(std::io::repeat(b'a'))
            .unwrap_err()
            .to_string()
            .contains("limit of 4 MiB")
    );
}

#[test]
fn files_may_be_utf_16_or_hold_latin_1_comments() {
    let text = in_block("cache 30");
    let utf16: Vec<u8> = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin1 = [b"# caf\xe9\n", text.as_bytes()].concat();
    for bytes in [utf16, latin1] {
        assert_eq!(config(&read_text(bytes.as_slice()).unwrap()), config(&text));
    }
}

#[test]
fn resolv_conf_gives_each_server_once() {
    let text = "\u{feff}NAMESERVER\t10.0.0.1 \r\n; nameserver 10.0.0.9\nsearch a.test\nnameserver bad\n\
                nameserver fd00::1# note\nnameserver 10.0.0.1\nnameserver fe80::1%7";
    assert_eq!(
        format!("{:?}", resolv_conf::nameservers(text)),
        "[10.0.0.1:53, [fd00::1]:53, [fe80::1%7]:53]"
    );
}
