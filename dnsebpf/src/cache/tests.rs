//! The store against a model, with a stand-in for the kernel and for the clock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use dnsebpf_common::{CLUSTER_DNS_SCOPE, Key, Reply};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::client::ClientId;
use crate::config::{self, Prefetch};
use crate::wire::{Answer, Query, RecordType, ResponseCode};

const BLOCK: PartitionId = PartitionId(0);

/// Each published body with its hits.
type Published = HashMap<(Question, u8), (Vec<u8>, u32)>;

#[derive(Default)]
struct Kernel(Mutex<Published>);

impl Projection for Kernel {
    fn publish(&self, key: &Key, reply: &Reply) -> bool {
        self.0.lock().insert(
            (Question::from_key(key), key.scope),
            (reply.body.to_vec(), 0),
        );
        true
    }

    fn withdraw(&self, key: &Key) {
        self.0.lock().remove(&(Question::from_key(key), key.scope));
    }

    fn hits(&self, key: &Key) -> Option<u32> {
        Some(self.0.lock().get(&(Question::from_key(key), key.scope))?.1)
    }
}

impl Kernel {
    fn hit(&self, name: u64, times: u32) {
        self.0.lock().get_mut(&(question(name), 0)).unwrap().1 += times;
    }
}

fn query(name: u64) -> Query {
    Query::new(format!("n{name}.test").parse().unwrap(), RecordType::A)
}

fn question(name: u64) -> Question {
    Question::of(&query(name))
}

fn store(budget: usize, retention: Retention) -> (Store, Arc<Kernel>) {
    let kernel = Arc::new(Kernel::default());
    let mut store = Store::new(budget, Some(kernel.clone()));
    store.set_partitions(&BTreeMap::from([
        (BLOCK, retention),
        (PartitionId(1), retention),
    ]));
    (store, kernel)
}

fn retention(capacity: usize) -> Retention {
    Retention {
        capacity: [capacity; 2],
        stale_ns: 2 * SECOND,
        prefetch: Some(Prefetch {
            hits: 3,
            window: Duration::from_secs(60),
            percentage: 10,
        }),
    }
}

fn insert(store: &mut Store, name: u64, now: u64, ttl: u64) {
    let mut entry = Entry::new(&Answer::default(), Kind::Success, now, ttl * SECOND);
    entry.owner = Owner::of(ClientId::Interface(1));
    store.put(BLOCK, question(name), entry, published_in(0), now);
}

fn published_in(scope: u8) -> Option<Publication> {
    Some(Publication {
        scope: Some(scope),
        presentation: Presentation::default(),
    })
}

#[derive(Clone, Debug)]
enum Step {
    Insert {
        len: usize,
        kind: usize,
        ttl: u64,
        scope: Option<u8>,
    },
    Hit,
    Remove,
    Wait(u64),
    Sweep,
}

fn step() -> impl Strategy<Value = Step> {
    let scope = prop::sample::select(&[None, Some(0), Some(7), Some(CLUSTER_DNS_SCOPE)][..]);
    prop_oneof![
        6 => (1..900usize, 0..2usize, 1..6u64, scope).prop_map(|(len, kind, ttl, scope)| Step::Insert { len, kind, ttl, scope }),
        4 => Just(Step::Hit),
        1 => Just(Step::Remove),
        1 => (0..3 * SECOND).prop_map(Step::Wait),
        1 => Just(Step::Sweep),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn both_tiers_hold_only_the_latest_answers_within_their_bounds(
        budget in 500..8000usize,
        steps in prop::collection::vec((0..24u64, step()), 1..120),
    ) {
        let (mut store, kernel) = store(budget, retention(4));
        let (mut now, mut latest) = (0, HashMap::new());
        for (serial, (name, step)) in steps.into_iter().enumerate() {
            let (block, question) = (PartitionId(name % 2), question(name));
            match step {
                Step::Insert { len, kind, ttl, scope } => {
                    let answer = Answer::from_parts(0, [0; 3], vec![serial as u8; len]);
                    let entry = Entry::new(&answer, Kind::ALL[kind], now, ttl * SECOND);
                    latest.insert(question.clone(), (answer, entry.expires_ns));
                    store.put(block, question.clone(), entry, scope.and_then(published_in), now);
                    prop_assert!(store.get(block, &question, now).is_some() || budget < len + 500);
                }
                Step::Hit => if let Some(mut cached) = store.get(block, &question, now) {
                    let (answer, expires_ns) = &latest[&question];
                    prop_assert_eq!(&cached.entry.answer(now), answer);
                    prop_assert!(now < expires_ns + 2 * SECOND);
                    cached.note_hit(now);
                },
                Step::Remove => {
                    store.remove(block, &question);
                    latest.remove(&question);
                }
                Step::Wait(time) => now += time,
                Step::Sweep => store.sweep(now),
            }

            prop_assert!(store.bytes() <= budget);
            prop_assert!(store.take_stats(block).iter().all(|table| table.entries <= 4));
            let mut held = Vec::new();
            store.retain(|_, cached| { held.push(cached.question.clone()); true });
            for ((question, _), (body, _)) in &*kernel.0.lock() {
                prop_assert!(held.contains(question));
                prop_assert_eq!(&body[..], latest[question].0.body());
            }
        }
        store.set_partitions(&BTreeMap::new());
        prop_assert!(store.bytes() == 0 && kernel.0.lock().is_empty());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn a_walk_meets_every_entry_that_stays_however_the_others_come_and_go(
        turns in prop::collection::vec((1..6usize, 0..120u64, any::<bool>()), 200),
    ) {
        let (mut store, _) = store(usize::MAX, retention(1000));
        let put = |store: &mut Store, name: u64| {
            let entry = Entry::new(&Answer::default(), Kind::ALL[name as usize / 2 % 2], 0, SECOND);
            store.put(PartitionId(name % 2), question(name), entry, None, 0);
        };
        (0..80).for_each(|name| put(&mut store, name));
        let mut unmet: Vec<_> = (0..80).map(question).collect();
        let mut cursor = Cursor::default();
        for (steps, name, is_removal) in turns {
            let mut visits = 0;
            store.advance(&mut cursor, steps, |_, cached| {
                visits += 1;
                unmet.retain(|question| question != cached.question);
                visits % 3 != 0
            });
            prop_assert!(visits <= steps);
            unmet.retain(|other| cursor.is_finished() || *other != question(name));
            if is_removal {
                store.remove(PartitionId(name % 2), &question(name));
            } else {
                put(&mut store, name);
            }
        }
        prop_assert!(cursor.is_finished());
        prop_assert_eq!(unmet, []);
    }
}

#[test]
fn eviction_spares_an_entry_that_only_the_kernel_serves() {
    let (mut store, kernel) = store(usize::MAX, retention(50));
    insert(&mut store, 0, 0, 30);
    for name in 1..1000 {
        if name % 10 == 1 {
            kernel.hit(0, 1);
        }
        insert(&mut store, name, 0, 30);
    }
    assert!(store.get(BLOCK, &question(0), 0).is_some());
}

fn insert_for(pod: u32, store: &mut Store, name: u64, now: u64) {
    let mut entry = Entry::new(&Answer::default(), Kind::Success, now, 30 * SECOND);
    entry.owner = Owner::of(ClientId::Interface(pod));
    store.put(BLOCK, question(name), entry, published_in(0), now);
}

#[test]
fn a_scan_evicts_only_its_own_names_however_often_it_asks_them() {
    let by_count = (usize::MAX, retention(1000));
    let by_bytes = (250_000, retention(usize::MAX));
    for ((budget, retention), hits) in [(by_count, 0), (by_bytes, 0), (by_count, 1)] {
        let (mut store, kernel) = store(budget, retention);
        for name in 1000..20_000 {
            // The neighbour's names come during the scan, and are not asked again.
            if name % 100 == 0 {
                insert_for(1, &mut store, name / 100, name * 1_000_000);
            }
            insert_for(2, &mut store, name, name * 1_000_000);
            for _ in 0..hits {
                let now = name * 1_000_000;
                store
                    .get(BLOCK, &question(name), now)
                    .unwrap()
                    .note_hit(now);
            }
        }
        for name in 10..200 {
            assert!(kernel.hits(&question(name).key(0)).is_some(), "{name}");
        }
    }
}

#[test]
fn inherited_names_that_are_in_use_outlast_a_scan() {
    let (mut store, kernel) = store(usize::MAX, retention(1000));
    for name in 0..600 {
        let entry = Entry::new(&Answer::default(), Kind::Success, 0, 30 * SECOND);
        store.put(BLOCK, question(name), entry, published_in(0), 0);
        kernel.hit(name, 1);
    }
    (1000..5000).for_each(|name| insert_for(2, &mut store, name, 0));
    let kept = (0..600).filter(|&name| store.get(BLOCK, &question(name), 0).is_some());
    assert!(kept.count() > 590);
}

#[test]
fn a_scans_names_stay_out_of_the_kernel_but_their_refreshes_do_not() {
    let (mut store, kernel) = store(usize::MAX, retention(100));
    (0..1000).for_each(|name| insert_for(2, &mut store, name, 0));
    let is_in_kernel = |name| kernel.hits(&question(name).key(0)).is_some();
    assert!(!is_in_kernel(999) && store.get(BLOCK, &question(999), 0).is_some());
    insert_for(2, &mut store, 999, 0);
    assert!(is_in_kernel(999));
}

#[test]
fn expired_names_of_departed_pods_make_room_for_a_busy_one() {
    let (mut store, _) = store(usize::MAX, retention(1000));
    (0..1000).for_each(|name| insert_for(name as u32 + 2, &mut store, name, 0));
    let now = 31 * SECOND;
    for name in 1000..1700 {
        insert_for(1, &mut store, name, now);
        store
            .get(BLOCK, &question(name), now)
            .unwrap()
            .note_hit(now);
    }
    let kept = (1000..1700).filter(|&name| store.get(BLOCK, &question(name), now).is_some());
    assert!(kept.count() > 695);
}

#[test]
fn a_chore_visits_an_entry_when_it_is_due_and_seldom_otherwise() {
    let (mut store, kernel) = store(usize::MAX, retention(1000));
    (0..600).for_each(|name| insert(&mut store, name, 0, 30));
    let (mut visits, mut first_due) = ([0; 2], HashMap::new());
    for now in (0..40 * SECOND).step_by(SECOND as usize / 4) {
        match now / (SECOND / 4) {
            4 => kernel.hit(1, 3),
            112 => kernel.hit(2, 3),
            _ => {}
        }
        for chore in [Chore::Sweep, Chore::Prefetch] {
            let mut cursor = Cursor::for_chore(chore, now);
            store.advance(&mut cursor, usize::MAX, |_, cached| {
                visits[chore as usize] += 1;
                if chore == Chore::Prefetch && cached.is_due_for_prefetch(now) {
                    first_due.entry(cached.question.clone()).or_insert(now);
                }
                chore == Chore::Prefetch || cached.is_servable(now)
            });
        }
        assert_eq!(store.entries(), if now < 32 * SECOND { 600 } else { 0 });
    }
    assert_eq!(first_due.len(), 2);
    assert_eq!(first_due[&question(1)], 27 * SECOND);
    assert!(first_due[&question(2)] < 29 * SECOND);
    // There were 160 passes.
    assert!(visits[0] <= 600 * 3 && visits[1] <= 600 * 10, "{visits:?}");
}

#[test]
fn prefetch_wants_enough_recent_hits_and_a_near_expiry() {
    let (mut store, kernel) = store(usize::MAX, retention(50));
    let [hot, tepid, long_cold] = [0, 1, 2];
    for name in [hot, tepid, long_cold] {
        insert(&mut store, name, 0, 100);
    }
    for _ in 0..5 {
        store
            .get(BLOCK, &question(long_cold), 0)
            .unwrap()
            .note_hit(0);
    }
    assert_eq!(store.due_for_prefetch(89 * SECOND), []);
    kernel.hit(hot, 3);
    kernel.hit(tepid, 2);
    assert_eq!(
        store.due_for_prefetch(90 * SECOND),
        [(BLOCK, question(hot))]
    );

    // A refresh is not itself a reason for the next.
    insert(&mut store, hot, 90 * SECOND, 10);
    assert_eq!(store.due_for_prefetch(99 * SECOND), []);
    kernel.hit(hot, 1);
    assert_eq!(
        store.due_for_prefetch(99 * SECOND),
        [(BLOCK, question(hot))]
    );
}

#[test]
fn lifetimes_follow_the_kind_of_answer_and_the_limits() {
    let record = |rtype: u8, ttl: u8, data: &[u8]| {
        [
            &[0xc0, 12, 0, rtype, 0, 1, 0, 0, 0, ttl, 0, data.len() as u8],
            data,
        ]
        .concat()
    };
    let (address, alias, soa) = (
        |ttl| record(1, ttl, &[1; 4]),
        record(5, 99, &[0]),
        record(6, 40, &[&[0; 21][..], &[50]].concat()),
    );
    let mut settings = config::Cache::default();
    (settings.success.max_ttl, settings.denial.max_ttl) = (60, 30);
    let (no_error, no_name, truncated) = (0, 3, 0x200);
    for (word, counts, body, expected) in [
        (
            no_error,
            [2, 0, 0],
            [address(20), address(9)].concat(),
            (Kind::Success, 9, 9),
        ),
        (no_error, [1, 0, 0], address(0), (Kind::Success, 5, 5)),
        (no_error, [1, 0, 0], address(200), (Kind::Success, 60, 60)),
        (truncated, [1, 0, 0], address(20), (Kind::Success, 20, 0)),
        (no_error, [0; 3], vec![], (Kind::Denial, 5, 5)),
        (no_error, [1, 0, 0], alias.clone(), (Kind::Denial, 5, 5)),
        (
            no_error,
            [1, 0, 0],
            record(5, 0, &[0]),
            (Kind::Denial, 0, 0),
        ),
        (no_name, [1, 0, 0], alias.clone(), (Kind::Denial, 5, 0)),
        (
            no_name,
            [0, 1, 0],
            record(6, 40, &[&[0; 21][..], &[7]].concat()),
            (Kind::Denial, 7, 7),
        ),
        (
            no_error,
            [1, 1, 0],
            // The alias leads to the root, so the SOA must be the root's.
            [&alias[..], &[0], &soa[2..]].concat(),
            (Kind::Denial, 30, 30),
        ),
        (no_name, [0, 1, 0], soa, (Kind::Denial, 30, 30)),
        (no_name, [0; 3], vec![], (Kind::Denial, 5, 0)),
        (
            ResponseCode::ServFail.into(),
            [0; 3],
            vec![],
            (Kind::Denial, 5, 5),
        ),
    ] {
        let verdict = judge(
            &settings,
            &query(0),
            &Answer::from_parts(word, counts, body),
            0,
        );
        assert_eq!(
            (verdict.kind, verdict.ttl, verdict.lifetime_ns / SECOND),
            expected
        );
    }

    let expires_at_100 = record(46, 20, &[&[0; 11][..], &[100], &[0; 7]].concat());
    let answer = Answer::from_parts(no_error, [2, 0, 0], [address(20), expires_at_100].concat());
    let mut signed = query(0);
    signed.edns = Some(crate::wire::Edns::new(1232, true));
    let lifetimes = [99, 101].map(|time| judge(&settings, &signed, &answer, time).lifetime_ns);
    assert_eq!(lifetimes, [20 * SECOND, 0]);
}

#[test]
fn with_many_partitions_entries_are_evicted_in_batches_and_the_budget_holds() {
    const BUDGET: usize = 100_000;
    let (mut store, _kernel) = store(BUDGET, retention(usize::MAX));
    let partitions = (0..640).map(|id| (PartitionId(id), retention(usize::MAX)));
    store.set_partitions(&partitions.collect());
    let mut searches = 0;
    for name in 0..2000 {
        let before = store.entries();
        insert(&mut store, name, 0, 30);
        searches += usize::from(store.entries() <= before);
        assert!(store.bytes() <= BUDGET);
    }
    assert!((1..100).contains(&searches), "{searches}");
    assert!(store.bytes() > BUDGET * 9 / 10);
}
