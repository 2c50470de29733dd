//! Takes any upstream reply through the daemon's parser into the kernel's table, and out again as a hit.
//! A body that the parser refuses goes to the encoder as it is, which must refuse it or keep it whole.

#![no_main]

use std::sync::{LazyLock, Mutex};

use bytemuck::Zeroable;
use dnsebpf_common::{MAX_REPLY_LEN, Reply, Workspace, entries};
use dnsebpf_fuzz::frame::{self, word};
use dnsebpf_fuzz::table::{self, Table};
use dnsebpf_fuzz::wire::{Answer, Edns, HEADER_LEN, Name, Query};

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    check(message);
});

fn check(message: &[u8]) -> Option<()> {
    let name = Name::from_wire(message.get(HEADER_LEN..)?).ok()?;
    let (tail, body) = message[HEADER_LEN + name.as_wire().len()..].split_at_checked(4)?;
    let mut query = Query::new(name, word(tail, 0).into());
    query.edns = Some(Edns::new(4096, false));
    let rotate = message[0] % 2 == 1;

    let parsed = Answer::parse(message, &query);
    let counts = [6, 8, 10].map(|at| word(message, at));
    let answer = (parsed.clone())
        .unwrap_or_else(|_| Answer::from_parts(word(message, 2), counts, body.to_vec()));
    let key = table::key(&query);
    let reply = Reply {
        rotate,
        ..table::reply(&answer)
    };
    let mut table = TABLE.lock().unwrap();
    table.store().clear();
    let fits = query.question_end() + answer.body().len() <= MAX_REPLY_LEN;
    let published = table.store().publish(&key, &reply);
    assert!(published == fits || parsed.is_err() && !published);
    let stored = entries(&table.buckets, &table.pages, |k, r| (k, r) == (key, reply));
    assert!(stored.eq(published.then_some(true)));

    let mut asked = Vec::new();
    query.write(query.id, query.edns.as_ref(), &mut asked);
    let frame = frame::wrap(&asked, rotate);
    let mut workspace = Workspace::zeroed();
    assert!(workspace.load(&frame));
    if !published {
        return None;
    }
    let expected = table::userspace_hit(&query, &answer);
    assert_eq!(
        table.answer(&mut workspace),
        expected.len() <= MAX_REPLY_LEN
    );
    if expected.len() > MAX_REPLY_LEN {
        return None;
    }
    let hit = frame::finish_reply(&mut workspace, &frame).split_off(8);
    if rotate {
        assert_eq!(
            sorted(&hit, &query, &answer),
            sorted(&expected, &query, &answer)
        );
    } else {
        assert_eq!(hit, expected);
    }
    if parsed.is_ok() {
        let again = Answer::parse(&hit, &query).expect("a hit that does not parse");
        assert_eq!(again.counts(), answer.counts());
    }
    Some(())
}

/// The message's records, in an order that rotation does not change.
fn sorted<'a>(message: &'a [u8], query: &Query, answer: &Answer) -> Vec<&'a [u8]> {
    let body = &message[query.question_end()..];
    let mut records: Vec<_> = answer
        .records()
        .map(|record| &body[record.owner.start..record.data.end])
        .collect();
    records.sort();
    records
}
