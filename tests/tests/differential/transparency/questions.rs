//! What the pod asks.

use std::fmt;
use std::net::SocketAddr;

use dnsebpf_tests::*;
use hickory_proto::rr::DNSClass;

use super::stub::Outcome;
use super::upstreams::ODDITIES;
use crate::form::Form;
use ResponseCode::{NXDomain, NoError, NotImp, Refused, ServFail};

/// Comma-separated `NAME TYPE [WORD]`, by the rcode that they get without us. A `*` stands for a fresh
/// label, so that each form misses over each transport. `SVC` is the default namespace's zone, and the
/// words are `chaos`, `nsid` and `edns1`. In `test`, `zone::reply` says what a first label means.
const QUESTIONS: &[(Option<ResponseCode>, &str)] = &[
    (
        Some(NoError),
        "web.SVC A, web.SVC AAAA, web.SVC TXT, _http._tcp.web.SVC SRV, db.SVC A, db.SVC SRV,
         outside.SVC A, outside.SVC CNAME, 10-244-9-9.default.pod.cluster.local A,
         cluster.local SOA, cluster.local NS, dns-version.cluster.local TXT,
         1.1.96.10.in-addr.arpa PTR, 7.2.0.192.in-addr.arpa PTR, . NS,
         a.*.test A, a.*.test AAAA, a.*.test TXT, a.*.test MX, a.*.test SRV, a.*.test HTTPS,
         a.*.test CAA, a.*.test DS, a.*.test ANY, alias.*.test A, alias.*.test AAAA, glued.*.test A,
         owned.*.test A, signed.*.test A, zero.*.test A, long.*.test A, several.*.test A,
         many.*.test A, large.*.test TXT, referral.*.test A, bare-empty.*.test A,
         a.*.filtered.test A, a.*.v4.test AAAA, ip-1-2.*.ip.test A, git.test A, a.*.pretty.test A,
         node-1 A, node-1 AAAA, node-1 MX, 2.0.18.172.in-addr.arpa PTR,
         a.*.corp.test A, alias.*.corp.test A, glued.*.corp.test A, many.*.corp.test A,
         signed.*.corp.test A, a.*.shop.test A, a.*.sidecar.test A, web.svc.test A,
         web.default.svc.second.test A, www.zone.test A, 1.1.20.10.in-addr.arpa PTR,
         version.bind TXT chaos, identified.corp.test A nsid",
    ),
    (
        Some(NXDomain),
        "*.SVC A, a.test.*.svc.cluster.local AAAA, nx.*.test A, dangling.*.test A, bare-nx.*.test A,
         brief-nx.*.test A, nx.*.corp.test A, a.*.ads.test A, *.zone.test A, node-2.ads.test A",
    ),
    (
        Some(Refused),
        "a.*.blocked.test A, a.*.blocked.test TXT, node-3.blocked.test A, a.*.filtered.test MX,
         refused.*.test A, refused.*.corp.test A, a.*.not-for-pods.test A",
    ),
    (Some(ServFail), "servfail.*.test A, servfail.*.corp.test A"),
    (Some(NotImp), "notimp.*.test A"),
    (None, "future.test A edns1"),
];

/// Questions for one name and type, of which the first is a miss.
pub struct Case {
    pub questions: Vec<Question>,
    /// What the first gets without us. It shows that CoreDNS does what the case is there for.
    pub rcode: Option<ResponseCode>,
    pub is_slow: bool,
    /// The server to ask before the install, for a stub domain that only the node has.
    pub stub_server: Option<SocketAddr>,
}

#[derive(Clone)]
pub struct Question {
    pub query: Message,
    pub transport: Transport,
    form: Form,
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let question = &self.query.queries[0];
        write!(f, "{question} as {:?} over {:?}", self.form, self.transport)
    }
}

impl Case {
    /// Asks each question twice.
    fn new(questions: &[Question], rcode: Option<ResponseCode>) -> Self {
        let twice = questions.iter().flat_map(|it| [it.clone(), it.clone()]);
        Self {
            questions: twice.collect(),
            rcode,
            is_slow: false,
            stub_server: None,
        }
    }

    pub fn is_as_meant(&self, first: &Outcome) -> bool {
        let reply = first.reply.as_ref();
        reply.is_some_and(|reply| self.rcode.is_none_or(|it| it == reply.response_code))
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for &(rcode, list) in QUESTIONS {
        for text in list.split(',') {
            let questions = in_each_form(text);
            let per_case = if text.contains('*') { 1 } else { usize::MAX };
            cases.extend(questions.chunks(per_case).map(|it| Case::new(it, rcode)));
        }
    }
    cases.extend(odd_cases());
    cases
}

fn in_each_form(text: &str) -> Vec<Question> {
    let words: Vec<_> = text.split_whitespace().collect();
    let forms = match words.get(2).copied() {
        Some("nsid") => &[Form::Nsid][..],
        Some("edns1") => &[Form::FutureEdns],
        _ => &Form::USUAL,
    };
    let mut questions = Vec::new();
    for &form in forms {
        for transport in TRANSPORTS {
            let name = words[0].replace('*', &format!("n{}{}", form as u8, transport as u8));
            let name = name.replace("SVC", "default.svc.cluster.local");
            let mut query = form.query(&name, words[1].parse().unwrap());
            if words.get(2) == Some(&"chaos") {
                query.queries[0].query_class = DNSClass::CH;
            }
            questions.push(Question {
                query,
                transport,
                form,
            });
        }
    }
    questions
}

/// Each odd upstream, behind CoreDNS and directly behind us. Those that mishandle EDNS are asked
/// without it, since only then do they work for the client.
fn odd_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for oddity in ODDITIES {
        let fails = oddity.label.starts_with("fails");
        let takes_edns = fails || ["slow", "late", "lossy"].contains(&oddity.label);
        let askings = match oddity.label {
            // Without us, a second asking would take as long again.
            "late" | "cuts" => 1,
            "fails-twice" => 3,
            _ => 2,
        };
        let direct = (oddity.stub_domain(), Some(oddity.address()));
        for (zone, stub_server) in [(oddity.zone(), None), direct] {
            for question in in_each_form(&format!("a.*.{zone} A")) {
                if question.form == Form::Plain || question.form == Form::Edns && takes_edns {
                    cases.push(Case {
                        questions: vec![question; askings],
                        rcode: fails.then_some(ServFail),
                        is_slow: true,
                        stub_server,
                    });
                }
            }
        }
    }
    cases
}
