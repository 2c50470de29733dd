//! The cache's entries, for `cache list`.

use super::protocol::{CacheEntry, Reply};
use crate::cache::Question;
use crate::resolve::SharedCache;
use crate::wire::{Answer, Name, rcode_name, type_name};

/// A plain copy of an entry. It is quick to take, since queries wait while the cache is locked.
pub struct Copied {
    question: Question,
    answer: Answer,
    ttl: u32,
    in_kernel: bool,
    kernel_hits: u32,
}

pub fn snapshot(cache: &SharedCache, wanted: impl Fn(&Name) -> bool) -> Vec<Copied> {
    let (mut copies, now) = (Vec::new(), cache.clock().now_ns());
    cache.store().retain(|_, cached| {
        let fresh = cached.entry.is_fresh(now);
        if (fresh || cached.entry.may_go_stale()) && wanted(&cached.question.name()) {
            copies.push(Copied {
                question: cached.question.clone(),
                answer: cached.entry.answer(now),
                ttl: cached.entry.seconds_left(now),
                in_kernel: fresh && cached.is_held_by_kernel(),
                kernel_hits: cached.kernel_hits(),
            });
        }
        true
    });
    copies
}

pub fn describe(copy: Copied) -> Reply {
    let Copied {
        question,
        answer,
        ttl,
        in_kernel,
        kernel_hits,
    } = copy;
    let records = answer
        .sections(&question.to_query())
        .unwrap_or_default()
        .answers;
    // An upstream chooses the record data, and must not send control codes to the operator's terminal.
    let printable = |text: String| text.replace(char::is_control, "\u{fffd}");
    Reply::Entry(CacheEntry {
        name: question.name().to_string(),
        qtype: type_name(question.qtype()).into_owned(),
        dnssec_ok: question.dnssec_ok(),
        checking_disabled: question.checking_disabled(),
        rcode: rcode_name(answer.rcode).into_owned(),
        ttl,
        in_kernel,
        kernel_hits,
        answers: records
            .iter()
            .map(|record| printable(record.data.to_string()))
            .collect(),
    })
}
