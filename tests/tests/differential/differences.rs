//! Where we differ from CoreDNS 1.8.4, the newest that can be installed as a package.
//!
//! Each entry edits CoreDNS's reply into the one that is expected of us. "Age" marks what the CoreDNS
//! in today's node-cache does as we do.
//!
//! Not compared, because 1.8.4 lacks them: `timeouts`; wildcards in `hosts`; `cache`'s `keepttl`,
//! `servfail` and `disable`; `forward`'s `next` and `failover`; `rewrite`'s `rcode` and `cname`. Nor is
//! a name that a `template` without `fallthrough` does not match, to which 1.8.4 sends no reply at all.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::EdnsCode;

use crate::Trial;
use crate::summary::records_mut;

pub struct Difference {
    pub reason: &'static str,
    /// Is given CoreDNS's reply, and ours for what cannot be derived from it.
    pub apply: fn(&Trial, &mut Message, &Message),
}

pub const DIFFERENCES: &[Difference] = &[
    Difference {
        reason: "Deliberate: a hit has the AA bit of its miss. CoreDNS sets AA on every hit.",
        apply: |trial, expected, _| {
            if let Some(miss) = &trial.miss {
                expected.metadata.authoritative = miss.authoritative;
            }
        },
    },
    Difference {
        reason: "Deliberate: no cookie is echoed. With no server cookie, RFC 7873 calls it malformed.",
        apply: |_, expected, actual| {
            if let Some(edns) = &mut expected.edns
                && edns.option(EdnsCode::Cookie).is_some()
            {
                edns.options_mut().remove(EdnsCode::Cookie);
                refill(expected, actual);
            }
        },
    },
    Difference {
        reason: "Deliberate: a query without OPT gets none (RFC 6891, section 7). In 1.8.4, \
                 `bufsize`, `dns64` and `rewrite edns0` add one.",
        apply: |trial, expected, actual| {
            if trial.query.edns.is_none() && expected.edns.take().is_some() {
                refill(expected, actual);
            }
        },
    },
    Difference {
        reason: "Deliberate: BADVERS echoes the question and the size, so that clients can match it.",
        apply: |trial, expected, _| {
            if let Some(asked) = trial.query.edns.as_ref().filter(|edns| edns.version() > 0) {
                expected.queries.clone_from(&trial.query.queries);
                expected
                    .edns
                    .as_mut()
                    .unwrap()
                    .set_max_payload(asked.max_payload());
            }
        },
    },
    Difference {
        reason: "Deliberate: `dns64` keeps the upstream's RA bit, which CoreDNS clears.",
        apply: |trial, expected, _| {
            expected.metadata.recursion_available |= trial.scenario.name == "dns64";
        },
    },
    Difference {
        reason: "Deliberate: under `cache`, records that do not answer the question last 5 s at \
                 most. Today's CoreDNS does not store them.",
        apply: |trial, expected, _| {
            if trial.scenario.corefile.contains("cache") && answers_another_name(trial, expected) {
                records_mut(expected).for_each(|record| record.ttl = record.ttl.min(5));
            }
        },
    },
    Difference {
        reason: "Age: AD goes to a client that set DO or AD, and to no other. The cache in 1.8.4 \
                 gives it to all on a miss, and on a hit only for DO.",
        apply: |trial, expected, _| {
            let signed = trial.miss.as_ref().unwrap_or(expected).authentic_data;
            let dnssec_ok = trial
                .query
                .edns
                .as_ref()
                .is_some_and(|edns| edns.flags().dnssec_ok);
            expected.metadata.authentic_data = signed && (dnssec_ok || trial.query.authentic_data);
        },
    },
    Difference {
        reason: "Age: `rewrite` always restores the question. 1.8.4 leaves the rewritten one unless \
                 the rule is exact or has an `answer` clause, and clients drop such replies.",
        apply: |trial, expected, _| {
            if trial.scenario.name == "rewrite" {
                expected.queries.clone_from(&trial.query.queries);
            }
        },
    },
];

/// As after a `rewrite` that leaves the answer's names alone.
fn answers_another_name(trial: &Trial, reply: &Message) -> bool {
    let first = reply.answers.first();
    first.is_some_and(|record| record.name != trial.query.queries[0].name)
}

/// With its OPT changed, a truncated reply has room for a different number of the same records.
fn refill(expected: &mut Message, actual: &Message) {
    let mut pairs = expected.answers.iter().zip(&actual.answers);
    if expected.truncation
        && expected.answers.len().abs_diff(actual.answers.len()) <= 5
        && pairs.all(|(theirs, ours)| theirs.data == ours.data)
    {
        expected.answers.clone_from(&actual.answers);
    }
}
