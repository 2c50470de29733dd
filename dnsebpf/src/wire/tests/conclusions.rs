//! Which answers settle their question.

use super::super::RecordType::{self, A, AAAA, ANY, CNAME, RRSIG, SOA};
use super::super::ResponseCode::{NXDomain, NoError, ServFail};
use super::super::conclusion::Conclusion;
use super::answer_of;

const DENIAL: Option<Conclusion> = Some(Conclusion::Denial { minimum: 5 });

#[test]
fn only_the_asked_type_at_the_end_of_the_chain_is_data() {
    for (qtype, answers, is_data) in [
        (A, "a.test A 1", true),
        (A, "A.Test A 1", true),
        (A, "b.test A 1, a.test A 1", true),
        (
            A,
            "a.test CNAME B.test, b.test CNAME c.test, c.test A 1",
            true,
        ),
        (
            A,
            "c.test A 1, b.test CNAME c.test, a.test CNAME b.test",
            true,
        ),
        (
            A,
            "test DNAME other, a.test CNAME a.other, a.other A 1",
            true,
        ),
        (CNAME, "a.test CNAME b.test", true),
        (ANY, "a.test CNAME b.test", true),
        (RRSIG, "a.test RRSIG CNAME", true),
        (RecordType::from(39), "a.test DNAME other", true),
        (A, "", false),
        (A, "b.test A 1", false),
        (A, "a.test RRSIG A", false),
        (A, "a.test CNAME b.test", false),
        (A, "a.test CNAME b.test, c.test A 1", false),
        (
            A,
            "a.test CNAME b.test, b.test CNAME a.test, c.test A 1",
            false,
        ),
        (A, "test DNAME other, a.other A 1", false),
        (AAAA, "a.test A 1", false),
        (ANY, "b.test A 1", false),
        (SOA, "", false),
    ] {
        for (authorities, otherwise) in
            [("", None), ("test NS ns.test", None), ("test SOA", DENIAL)]
        {
            let (query, answer) = answer_of(qtype, NoError, [answers, authorities, "a.test A 9"]);
            let expected = is_data.then_some(Conclusion::Data).or(otherwise);
            assert_eq!(
                answer.conclusion(&query),
                expected,
                "{qtype}: {answers}; {authorities}"
            );
        }
    }
}

#[test]
fn nxdomain_needs_an_soa_in_the_authority_section_and_a_failure_settles_nothing() {
    for (rcode, sections, expected) in [
        (NXDomain, ["", "test SOA", ""], DENIAL),
        (NXDomain, ["a.test CNAME b.test", "test SOA", ""], DENIAL),
        (NXDomain, ["", "", "test SOA"], None),
        (NXDomain, ["a.test A 1", "", ""], None),
        (ServFail, ["a.test A 1", "test SOA", ""], None),
    ] {
        let (query, answer) = answer_of(A, rcode, sections);
        assert_eq!(answer.conclusion(&query), expected, "{sections:?}");
    }
}

#[test]
fn an_soa_denies_the_end_of_a_chain_only_within_its_zone() {
    for (rcode, answers, soa, expected) in [
        (NoError, "a.test CNAME b.other", "test SOA", None),
        (NoError, "a.test CNAME b.latest", "test SOA", None),
        (
            NoError,
            "a.test CNAME b.test, b.test CNAME other",
            "test SOA",
            None,
        ),
        (NoError, "a.test CNAME b.Other", "OTHER SOA", DENIAL),
        (NoError, "a.test CNAME b.other", "b.other SOA", DENIAL),
        (NoError, "a.test CNAME b.other", ". SOA", DENIAL),
        (NXDomain, "a.test CNAME b.other", "test SOA", DENIAL),
        // As after CoreDNS's `rewrite name`.
        (NoError, "", "cluster.local SOA", DENIAL),
    ] {
        let (query, answer) = answer_of(A, rcode, [answers, soa, ""]);
        assert_eq!(answer.conclusion(&query), expected, "{answers}; {soa}");
    }
}
