use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const LIMIT: usize = 100_000;

type Key = (usize, String, String);

/// An API with two watches on it, and a store that follows the ledger as real owners do.
struct Model {
    api: BTreeMap<Key, usize>,
    stored: BTreeMap<Key, usize>,
    ledger: Ledger,
    requests: relist::Requests,
    walks: usize,
}

fn id((watch, namespace, name): &Key) -> Id<'_> {
    Id {
        watch: *watch,
        namespace,
        name,
    }
}

fn key(namespace: impl ToString, number: usize) -> Key {
    (number % 2, namespace.to_string(), number.to_string())
}

impl Model {
    fn new(allowance: &Allowance) -> Self {
        let ledger = Ledger::new("tests", allowance.clone(), 2);
        let mut model = Self {
            api: BTreeMap::new(),
            stored: BTreeMap::new(),
            requests: ledger.relist_requests(),
            ledger,
            walks: 0,
        };
        model.list(0);
        model.list(1);
        model
    }

    fn set(&mut self, key: Key, bytes: Option<usize>) {
        self.api.remove(&key);
        self.api.extend(bytes.map(|bytes| (key.clone(), bytes)));
        self.ledger.record(id(&key), bytes);
        if self.ledger.evict() {
            self.sweep();
        }
        self.stored.remove(&key);
        let held = bytes.filter(|_| self.ledger.holds(id(&key)));
        self.stored.extend(held.map(|bytes| (key, bytes)));
    }

    fn sweep(&mut self) {
        self.walks += 1;
        self.stored.retain(|key, _| self.ledger.holds(id(key)));
    }

    fn list(&mut self, watch: usize) {
        self.ledger.start_list(watch);
        for (key, bytes) in self.api.clone() {
            if key.0 == watch {
                self.set(key, Some(bytes));
            }
        }
        self.ledger.end_list(watch);
        self.sweep();
    }

    /// Reviews the ledger, and returns whether it asks for lists.
    fn wants_lists(&mut self) -> bool {
        self.ledger.review();
        self.requests.borrow_and_update().has_changed()
    }
}

fn allowance() -> Allowance {
    Allowance::new(LIMIT, "It is left out.")
}

#[test]
fn the_largest_namespace_is_evicted_and_listed_again_only_once_it_fits() {
    let mut model = Model::new(&allowance());
    model.set(key("small", 0), Some(1000));
    for number in 0..12 {
        model.set(key("large", number), Some(10_000));
    }
    model.set(key("later", 0), Some(1000));
    assert_eq!(model.stored.len(), 2);
    assert_eq!(model.ledger.take_incomplete(), Some(vec!["large".into()]));
    assert!(model.ledger.problem().unwrap().contains("namespace large."));

    model.set(key("large", 0), None);
    assert!(!model.wants_lists());
    model.set(key("large", 1), Some(10));
    model.set(key("large", 2), Some(10));
    assert!(model.wants_lists());
    model.list(0);
    assert!(!model.ledger.is_complete("large") && !model.wants_lists());
    model.list(1);
    assert!(model.ledger.is_complete("large"));
    assert_eq!(model.stored, model.api);
    assert_eq!(model.ledger.take_incomplete(), Some(Vec::new()));
    assert_eq!(model.ledger.problem(), None);
}

#[test]
fn an_object_that_is_too_large_spoils_its_namespace_until_it_changes() {
    let mut model = Model::new(&allowance());
    model.ledger.record_too_large(id(&key("shop", 7)));
    assert!(!model.ledger.is_complete("shop") && model.ledger.is_complete("other"));
    assert!(model.ledger.problem().unwrap().contains("last seen: 7"));
    model.set(key("shop", 7), Some(10));
    assert!(model.ledger.is_complete("shop") && !model.wants_lists());

    model.ledger.record_too_large(id(&key("", 7)));
    assert!(!model.ledger.is_complete("other"));
    model.list(1);
    assert!(model.ledger.is_complete("other"));
}

#[test]
fn too_many_objects_to_record_take_few_walks_and_spoil_every_namespace() {
    let allowance = allowance();
    let mut model = Model::new(&allowance);
    for number in 0..20_000 {
        model.set(key(number / 10, number), Some(200));
    }
    // Each walk makes room for a tenth of the limit, and the ledger overflows at about four times it.
    assert!(model.walks < 40, "{}", model.walks);
    assert_eq!((allowance.used(), model.stored.len()), (0, 0));
    assert!(!model.ledger.is_complete("any"));

    model.api.retain(|key, _| key.1 == "3");
    assert!(model.wants_lists() && !model.ledger.is_complete("any"));
    (0..2).for_each(|watch| model.list(watch));
    assert!(model.ledger.is_complete("any"));
    assert_eq!(model.stored, model.api);
}

#[test]
fn ledgers_that_share_an_allowance_get_what_another_leaves_within_a_second() {
    // The wait is random, and would otherwise be up to 3 s for this many objects.
    for _ in 0..20 {
        let allowance = allowance();
        let (mut old, mut new) = (Model::new(&allowance), Model::new(&allowance));
        for model in [&mut old, &mut new] {
            (0..600).for_each(|number| model.set(key("shop", number), Some(70)));
        }
        assert!(old.ledger.is_complete("shop") && !new.ledger.is_complete("shop"));
        assert!(!new.wants_lists());
        drop(old);
        assert!(new.wants_lists());
        assert!(*new.requests.borrow() <= Duration::from_secs(1));
        (0..2).for_each(|watch| new.list(watch));
        assert!(new.ledger.is_complete("shop"));
        assert_eq!(new.stored, new.api);
    }
}

#[test]
fn the_limit_holds_and_a_complete_namespace_has_all_its_objects() {
    let mut incomplete = 0;
    for seed in 0..20 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut model = Model::new(&allowance());
        for _ in 0..400 {
            let key = key(random.random_range(0..5), random.random_range(0..8));
            match random.random_range(0..10) {
                0 => model.list(key.0),
                1 => model.ledger.review(),
                2..5 => model.set(key, None),
                _ => model.set(key, Some(random.random_range(1..10_000))),
            }
            assert!(model.stored.values().sum::<usize>() <= LIMIT, "seed {seed}");
            for (key, bytes) in &model.api {
                if model.ledger.is_complete(&key.1) {
                    assert_eq!(model.stored.get(key), Some(bytes), "seed {seed}");
                } else {
                    incomplete += 1;
                }
            }
        }
    }
    assert!(incomplete > 0);
}
