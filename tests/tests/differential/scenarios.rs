//! The Corefiles, and what is asked of each.

use dnsebpf_tests::*;

use crate::form::Form;

pub struct Scenario {
    pub name: &'static str,
    pub corefile: &'static str,
    /// Comma-separated `NAME TYPE [WORD...]`. A `*` in a name stands for a fresh label, and the
    /// question is then asked in every usual form. The words are `uncached`, `chaos`, `nsid` and `edns1`.
    questions: &'static str,
    pub ipv6: bool,
}

pub struct Case {
    words: Vec<&'static str>,
    pub cached: bool,
}

impl Scenario {
    const fn new(name: &'static str, corefile: &'static str, questions: &'static str) -> Self {
        Self {
            name,
            corefile,
            questions,
            ipv6: false,
        }
    }

    pub fn cases(&self) -> impl Iterator<Item = Case> {
        self.questions.split(',').map(|text| {
            let words: Vec<_> = text.split_whitespace().collect();
            let cached = words.len() == 2 && self.corefile.contains("cache");
            Case { words, cached }
        })
    }
}

impl Case {
    /// A fixed name can miss only once, so it takes one form, chosen by its place in the list.
    pub fn queries(&self, index: usize) -> Vec<(Form, Message)> {
        let (name, word) = (self.words[0], self.words.get(2).copied());
        let forms = match word {
            Some("nsid") => &[Form::Nsid][..],
            Some("edns1") => &[Form::FutureEdns],
            _ if name.contains('*') => &Form::USUAL,
            _ => &Form::USUAL[index % Form::USUAL.len()..][..1],
        };
        let dress = |&form: &Form| {
            let name = name.replace('*', &format!("n{}", form as u8));
            let mut query = form.query(&name, self.words[1].parse().unwrap());
            if word == Some("chaos") {
                query.queries[0].query_class = hickory_proto::rr::DNSClass::CH;
            }
            (form, query)
        };
        forms.iter().map(dress).collect()
    }
}

pub const FILES: [(&str, &str); 3] = [
    (
        "/run/hosts",
        "192.0.2.10 db.corp.test db-alias.corp.test # a comment\n2001:db8::10 db.corp.test\n192.0.2.11 Web.Corp.Test\n192.0.2.12 web.corp.test\n192.0.2.13 outside.test\n",
    ),
    (
        "/run/one.server",
        "one.test {\n import common\n forward . 198.51.100.1\n}\n",
    ),
    (
        "/run/two.override",
        "rewrite name exact old.test new.test\n",
    ),
];

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new(
        "cache and forward",
        ". {\n errors\n log\n loop\n reload\n health :8080\n ready\n prometheus :9253\n cache 30\n forward . UPSTREAM\n}",
        "a.*.test A, a.*.test AAAA, a.*.test TXT, a.*.test MX, a.*.test SRV, a.*.test HTTPS,
         nx.*.test A, alias.*.test A, alias.*.test AAAA, dangling.*.test A, glued.*.test A,
         owned.*.test A, signed.*.test A, zero.*.test A, long.*.test A, many.*.test A,
         large.*.test TXT, referral.*.test A, bare-empty.*.test A, servfail.*.test A,
         notimp.*.test A, refused.*.test A uncached, bare-nx.*.test A uncached,
         1.2.0.192.in-addr.arpa PTR, . NS, future.test A edns1, chaos.test A chaos",
    ),
    Scenario::new(
        "cache limits",
        "limits.test {\n cache {\n success 1000 50 35\n denial 1000 20 10\n prefetch 100 1m 10%\n serve_stale 1h\n }\n forward . UPSTREAM {\n force_tcp\n }\n}
         defaults.test {\n cache\n forward . UPSTREAM {\n prefer_udp\n policy sequential\n expire 5s\n max_fails 3\n }\n}
         zoned.test {\n cache 10 in.zoned.test\n forward . UPSTREAM\n}",
        "a.*.limits.test A, long.*.limits.test A, brief-nx.*.limits.test A, long-nx.*.limits.test A,
         many.*.limits.test A, long.*.defaults.test A, long-nx.*.defaults.test A,
         many.*.defaults.test A, a.*.in.zoned.test A, long.*.zoned.test A uncached,
         a.*.elsewhere.test A uncached",
    ),
    Scenario::new(
        "forward alone",
        ". {\n forward corp.test UPSTREAM {\n except no.corp.test\n }\n}",
        "a.*.corp.test A, signed.*.corp.test A, alias.*.corp.test A, nx.*.corp.test A,
         zero.*.corp.test A, a.*.no.corp.test A, other.test A",
    ),
    Scenario::new(
        "hosts",
        "corp.test in-addr.arpa ip6.arpa {\n cache 30\n hosts /run/hosts {\n 192.0.2.20 inline.corp.test\n ttl 20\n fallthrough open.corp.test\n }\n forward . UPSTREAM\n}
         . {\n cache 30\n hosts /run/hosts outside.test {\n no_reverse\n fallthrough\n }\n forward . UPSTREAM\n}",
        "db.corp.test A, db.corp.test AAAA, db.corp.test TXT, db-alias.corp.test A,
         db-alias.corp.test AAAA, web.corp.test A, inline.corp.test A, inline.corp.test MX,
         outside.test A, outside.test HTTPS, a.*.open.corp.test A, a.*.outside.test A,
         unknown.*.corp.test A uncached, 10.2.0.192.in-addr.arpa PTR, 20.2.0.192.in-addr.arpa PTR,
         99.2.0.192.in-addr.arpa PTR,
         0.1.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa PTR",
    ),
    Scenario::new(
        "template",
        r#". {
            cache 30
            template IN A ip.test {
                match ^ip-(?P<a>[0-9]+)-(?P<b>[0-9]+)[.].*$
                answer "{{ .Name }} 60 IN A 10.0.{{ .Group.a }}.{{ index .Match 2 }}"
                authority "ip.test. 60 IN NS ns.ip.test."
                additional "ns.ip.test. 60 IN A 192.0.2.53"
                fallthrough
            }
            template ANY AAAA v4.test {
                rcode NOERROR
            }
            template ANY ANY blocked.test {
                rcode NXDOMAIN
                authority "{{ .Zone }} 20 IN SOA ns.{{ .Zone }} admin.{{ .Zone }} 1 60 60 60 20"
            }
            template IN TXT text.test {
                match ^only[.]
                answer "{{ .Name }} 15 {{ .Class }} {{ .Type }} \"in {{ .Zone }}\""
            }
            template IN A alias.test {
                answer "{{ .Name }} 60 IN CNAME target.example.test."
                upstream
            }
            forward . UPSTREAM
        }"#,
        "ip-1-2.*.ip.test A, other.*.ip.test A, ip-1-2.*.ip.test AAAA, ip-1-999.ip.test A uncached,
         a.*.v4.test AAAA, a.*.v4.test A, a.*.blocked.test MX, only.*.text.test TXT,
         a.alias.test A",
    ),
    Scenario::new(
        "rewrite",
        r". {
            cache 30
            rewrite name exact old.test new.test
            rewrite name exact old-alias.test alias.new.test
            rewrite name prefix before. after.
            rewrite name suffix .from.test .to.test
            rewrite name substring .middle. .centre.
            rewrite stop {
                name regex (.*)\.pretty\.test {1}.plain.test
                answer name (.*)\.plain\.test {1}.pretty.test
            }
            rewrite continue ttl regex .*\.brief\.test 7
            rewrite continue name suffix .twice.test .from2.test
            rewrite name suffix .from2.test .to.test
            rewrite type ANY MX
            forward . UPSTREAM
        }
        class.test {
            rewrite class CH IN
            forward . UPSTREAM
        }
        option.test {
            rewrite edns0 local set 0xffee abcd
            forward . UPSTREAM
        }",
        "old.test A, old.test AAAA, old-alias.test A, before.*.test A, a.*.from.test A,
         a.middle.*.test A, a.*.pretty.test A, nx.*.pretty.test A, alias.*.pretty.test A,
         a.*.brief.test A, a.*.twice.test A, a.*.test ANY, a.class.test A chaos,
         a.*.option.test A uncached",
    ),
    Scenario::new(
        "loadbalance and bufsize",
        ". {\n cache 30\n loadbalance\n forward . UPSTREAM\n}
         small.test {\n bufsize 600\n cache 30\n forward . UPSTREAM {\n prefer_udp\n }\n}",
        "several.*.test A, alias.*.test A, a.*.test MX uncached, nx.*.test A, a.*.small.test A, many.*.small.test A",
    ),
    Scenario {
        ipv6: true,
        ..Scenario::new(
            "dns64",
            ". {\n cache 30\n dns64 64:ff9b::/96\n forward . UPSTREAM\n}
             all.test {\n cache 30\n dns64 {\n prefix 2001:db8:64::/48\n translate_all\n }\n forward . UPSTREAM\n}",
            "v4only.*.test AAAA uncached, v4only.*.other.test A, a.*.test AAAA, nx.*.test AAAA,
             alias.*.test AAAA uncached, a.*.all.test AAAA uncached",
        )
    },
    Scenario::new(
        "whoami, chaos and nsid",
        ". {\n chaos Version-1 someone@example.test\n nsid node-7\n forward corp.test UPSTREAM\n whoami\n}",
        "a.*.test A, a.test TXT, version.bind TXT chaos, version.server TXT chaos,
         authors.bind TXT chaos, hostname.bind TXT chaos, id.server TXT chaos, other.corp.test TXT chaos,
         a.corp.test A nsid, b.corp.test A",
    ),
    Scenario::new(
        "imports and keys",
        "(common) {\n errors\n debug\n metadata\n cache 20\n}
         import /run/*.server
         192.0.2.0/24 sub.one.test {\n cache 10\n forward . UPSTREAM\n}
         test:53 {\n import common\n import /run/*.override\n forward . UPSTREAM\n}",
        "a.*.one.test A, a.*.sub.one.test A, old.test A, 7.2.0.192.in-addr.arpa PTR,
         7.3.0.192.in-addr.arpa PTR uncached, sub.one.test DS, a.example A uncached",
    ),
];
