//! What an install changes on purpose. Each entry edits the outcome from before into the one that is
//! expected after.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::EdnsCode;

use super::stub::Outcome;

pub struct Comparison<'a> {
    pub query: &'a Message,
    /// What each of the case's questions got without us.
    pub before: &'a [Outcome],
    /// What the questions ahead of this one got with us.
    pub earlier: &'a [Outcome],
    pub actual: &'a Outcome,
    pub is_stub_domain: bool,
}

pub struct Difference {
    /// The first cell of its row in docs/migrating.md.
    pub subject: &'static str,
    pub apply: fn(&Comparison, &mut Outcome),
}

pub const DIFFERENCES: &[Difference] = &[
    Difference {
        subject: "The client's address",
        apply: |comparison, expected| allow_answer_in("not-for-pods.test", comparison, expected),
    },
    Difference {
        subject: "A repeated SERVFAIL",
        apply: |comparison, expected| allow_cached_failure(2, comparison, expected),
    },
    Difference {
        subject: "A stub domain's SERVFAIL",
        apply: |comparison, expected| {
            if comparison.is_stub_domain {
                allow_cached_failure(1, comparison, expected);
            }
        },
    },
    Difference {
        subject: "The AA bit",
        apply: |Comparison { before, actual, .. }, expected| {
            let bit = |outcome: &Outcome| outcome.reply.as_ref().map(|reply| reply.authoritative);
            // A retry over TCP is a hit in CoreDNS, and hides what its miss had.
            let varies = before[0].needed_tcp || before.iter().any(|it| bit(it) != bit(expected));
            if varies && let (Some(reply), Some(ours)) = (&mut expected.reply, bit(actual)) {
                reply.metadata.authoritative = ours;
            }
        },
    },
    Difference {
        subject: "The AD bit",
        apply: |Comparison { query, before, .. }, expected| {
            let dnssec_ok = query.edns.as_ref().is_some_and(|it| it.flags().dnssec_ok);
            if let (Some(miss), Some(reply)) = (&before[0].reply, &mut expected.reply) {
                let is_signed = miss.authentic_data || reply.authentic_data;
                reply.metadata.authentic_data = is_signed && (dnssec_ok || query.authentic_data);
            }
        },
    },
    Difference {
        subject: "Cookies and NSID",
        apply: |comparison, expected| {
            // A query that is handed back reaches CoreDNS as it was sent.
            let actual = comparison
                .actual
                .reply
                .as_ref()
                .and_then(|it| it.edns.as_ref());
            if let Some(edns) = expected.reply.as_mut().and_then(|it| it.edns.as_mut())
                && actual.is_some_and(|it| it.options().as_ref().is_empty())
            {
                edns.options_mut().remove(EdnsCode::Cookie);
                edns.options_mut().remove(EdnsCode::NSID);
            }
        },
    },
    Difference {
        subject: "BADVERS",
        apply: |Comparison { query, .. }, expected| {
            if let Some(asked) = query.edns.as_ref().filter(|edns| edns.version() > 0)
                && let Some(reply) = &mut expected.reply
                && let Some(edns) = &mut reply.edns
            {
                edns.set_max_payload(asked.max_payload());
                reply.queries.clone_from(&query.queries);
            }
        },
    },
    Difference {
        subject: "Retries over TCP",
        apply: |comparison, expected| {
            expected.needed_tcp &= comparison.actual.needed_tcp;
            // CoreDNS cannot read this upstream's datagrams, and asks it over TCP only if we do.
            allow_answer_in("cuts.odd.test", comparison, expected);
        },
    },
];

/// Lets a SERVFAIL that has just come `times` in a row come again.
fn allow_cached_failure(times: usize, comparison: &Comparison, expected: &mut Outcome) {
    let has_failed = |outcome: &Outcome| {
        let rcode = outcome.reply.as_ref().map(|reply| reply.response_code);
        rcode == Some(ResponseCode::ServFail)
    };
    let latest = comparison.earlier.iter().rev();
    let failures = latest.take_while(|it| has_failed(it)).count();
    if failures >= times && has_failed(comparison.actual) && !has_failed(expected) {
        expected.clone_from(&comparison.before[0]);
    }
}

/// Lets a name in `zone` have the address that CoreDNS's upstream gives it.
fn allow_answer_in(zone: &str, comparison: &Comparison, expected: &mut Outcome) {
    let name = &comparison.query.queries[0].name;
    let is_right = |reply: &Message| addresses(reply) == [mock_address(&name.to_ascii())];
    if dns_name(zone).zone_of(name) && comparison.actual.reply.as_ref().is_some_and(is_right) {
        expected.clone_from(comparison.actual);
    }
}
