//! The cache's entries, for `cache list`.

use std::sync::Arc;

use anyhow::Result;

use super::protocol::cache::{CacheEntry, ListReply};
use super::replies::Replies;
use crate::cache::EntryMut;
use crate::resolve::{SharedCache, Walk};
use crate::wire::{Name, rcode_name, type_name};

/// Sends the entries as it finds them, so that it never holds a copy of the whole cache.
pub async fn list(
    cache: &Arc<SharedCache>,
    wanted: impl Fn(&Name) -> bool,
    replies: &mut Replies,
) -> Result<()> {
    let mut walk = Walk::new(cache);
    while !walk.is_finished() {
        let mut found = Vec::new();
        walk.turn(|_, cached, now| {
            let is_usable = cached.entry.is_fresh(now) || cached.entry.may_go_stale();
            if is_usable && wanted(&cached.question.name()) {
                found.push(describe(cached, now));
            }
            true
        });
        replies.send(found).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn describe(cached: &EntryMut, now: u64) -> ListReply {
    let (question, answer) = (cached.question, cached.entry.answer(now));
    let records = answer
        .sections(&question.to_query())
        .unwrap_or_default()
        .answers;
    // An upstream chooses the record data, and must not send control codes to the operator's terminal.
    let printable = |text: String| text.replace(char::is_control, "\u{fffd}");
    ListReply::Entry(CacheEntry {
        name: question.name().to_string(),
        qtype: type_name(question.qtype()).into_owned(),
        dnssec_ok: question.dnssec_ok(),
        checking_disabled: question.checking_disabled(),
        rcode: rcode_name(answer.rcode).into_owned(),
        ttl: cached.entry.seconds_left(now),
        in_kernel: cached.entry.is_fresh(now) && cached.is_held_by_kernel(),
        kernel_hits: cached.kernel_hits(),
        answers: records
            .iter()
            .map(|record| printable(record.data.to_string()))
            .collect(),
    })
}
