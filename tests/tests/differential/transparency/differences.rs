//! What an install changes on purpose. Each entry edits the outcome from before into the one that is
//! expected after.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::EdnsCode;

use super::stub::Outcome;

pub struct Comparison<'a> {
    pub query: &'a Message,
    /// What the case's earlier questions got without us.
    pub earlier: &'a [Outcome],
    pub actual: &'a Outcome,
}

pub struct Difference {
    /// The first cell of its row in docs/migrating.md.
    pub subject: &'static str,
    pub apply: fn(&Comparison, &mut Outcome),
}

pub const DIFFERENCES: &[Difference] = &[
    Difference {
        subject: "The client's address",
        apply: |comparison, expected| {
            let name = comparison.query.queries[0].name.to_lowercase().to_ascii();
            let actual = comparison.actual.reply.as_ref();
            if name.ends_with(".not-for-pods.test.")
                && actual.is_some_and(|reply| addresses(reply) == [mock_address(&name)])
            {
                expected.clone_from(comparison.actual);
            }
        },
    },
    Difference {
        subject: "A repeated failure",
        apply: |comparison, expected| {
            let has_failed = |reply: &Message| reply.response_code == ResponseCode::ServFail;
            if let Some(first) = comparison.earlier.first()
                && [first, comparison.actual]
                    .iter()
                    .all(|it| it.reply.as_ref().is_some_and(has_failed))
                && !expected.reply.as_ref().is_some_and(has_failed)
            {
                expected.clone_from(first);
            }
        },
    },
    Difference {
        subject: "The AA bit",
        apply: |comparison, expected| {
            // The retry over TCP is a hit in CoreDNS, and hides what its miss had.
            let hides_miss = comparison.earlier.first().unwrap_or(expected).needed_tcp;
            if let (miss, Some(actual), Some(hit)) = replies(comparison, expected)
                && (hides_miss || miss.is_some_and(|miss| !miss.authoritative))
            {
                hit.metadata.authoritative &= actual.authoritative;
            }
        },
    },
    Difference {
        subject: "The AD bit",
        apply: |comparison, expected| {
            let query = comparison.query;
            let dnssec_ok = query.edns.as_ref().is_some_and(|it| it.flags().dnssec_ok);
            if let (miss, _, Some(reply)) = replies(comparison, expected) {
                let is_signed = miss.unwrap_or(reply).authentic_data;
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
        subject: "Truncation",
        apply: |comparison, expected| expected.needed_tcp &= comparison.actual.needed_tcp,
    },
];

/// The reply to the case's miss without us, if this is a later turn; ours; and the expected one.
fn replies<'a>(
    comparison: &Comparison<'a>,
    expected: &'a mut Outcome,
) -> (
    Option<&'a Message>,
    Option<&'a Message>,
    Option<&'a mut Message>,
) {
    let miss = comparison.earlier.first().and_then(|it| it.reply.as_ref());
    (
        miss,
        comparison.actual.reply.as_ref(),
        expected.reply.as_mut(),
    )
}
