//! Counts by name, in which many rare names can give way to one row for their parent.
//!
//! That row's name is `*.PARENT`. No count is lost, so a flood of random names becomes one busy row.

use std::hash::Hash;
use std::ops::RangeInclusive;

use indexmap::IndexMap;

use crate::wire::Name;

/// A name that is asked this seldom may be a random one: A and AAAA, and a retry of each.
pub(crate) const RARE: u64 = 4;
/// This many rare names under one parent are taken to be random.
const CROWD: usize = 16;
/// The most labels of a parent, which bounds the work.
const MAX_DEPTH: usize = 10;

pub(crate) trait Merge: Default {
    fn merge(&mut self, other: Self);
}

/// Only rows with the same `K` are folded together.
#[derive(Clone)]
pub(crate) struct NameTable<K, V> {
    pub rows: IndexMap<(Name, K), V>,
}

impl<K, V> Default for NameTable<K, V> {
    fn default() -> Self {
        let rows = IndexMap::new();
        Self { rows }
    }
}

/// Whether it has the form `SERVICE.NAMESPACE.svc.DOMAIN`.
pub(crate) fn is_service(name: &Name) -> bool {
    name.labels().nth(2) == Some(b"svc")
}

/// The row for the names under `parent`, which is in wire form.
pub(crate) fn wildcard(parent: &[u8]) -> Name {
    Name::from_wire(&[b"\x01*", parent].concat()).unwrap_or_else(|_| Name::root())
}

impl<K: Clone + Eq + Hash, V: Merge> NameTable<K, V> {
    pub fn row(&mut self, name: Name, key: K) -> &mut V {
        self.rows.entry((name, key)).or_default()
    }

    /// Folds each crowd of rare names, but not under a top-level domain, whose names are unrelated.
    pub fn fold_random(&mut self, is_rare: impl Fn(&Name, &V) -> bool) {
        self.fold(is_rare, CROWD, 2..=MAX_DEPTH, 0);
    }

    /// Frees a quarter of the rows, unless their keys differ. If folding random names does not do
    /// that, the lightest rows are folded, under parents as near as possible.
    pub fn shrink<W: Ord + Copy>(
        &mut self,
        is_rare: impl Fn(&Name, &V) -> bool,
        weight: impl Fn(&Name, &V) -> W,
    ) {
        let enough = self.rows.len() * 3 / 4;
        self.fold(is_rare, CROWD, 2..=MAX_DEPTH, enough);
        if self.rows.len() > enough {
            let weights = self.rows.iter().map(|((name, _), row)| weight(name, row));
            let mut weights = Vec::from_iter(weights);
            let light = *weights.select_nth_unstable(self.rows.len() * 2 / 3).1;
            let is_light = |name: &Name, row: &V| weight(name, row) <= light;
            self.fold(is_light, 2, 0..=MAX_DEPTH, enough);
        }
    }

    /// Tries parents of each depth, the deepest first, until only `enough` rows are left.
    fn fold(
        &mut self,
        is_chosen: impl Fn(&Name, &V) -> bool,
        crowd: usize,
        depths: RangeInclusive<usize>,
        enough: usize,
    ) {
        let most_labels = self.rows.keys().map(|(name, _)| name.labels().count());
        let most_labels = most_labels.max().unwrap_or(0);
        for depth in depths.rev().filter(|&depth| depth < most_labels) {
            if self.rows.len() > enough {
                self.fold_at(depth, &is_chosen, crowd);
            }
        }
    }

    fn fold_at(&mut self, depth: usize, is_chosen: impl Fn(&Name, &V) -> bool, crowd: usize) {
        let mut sizes = IndexMap::<(&[u8], &K), usize>::new();
        let parents = Vec::from_iter(self.rows.iter().map(|((name, key), row)| {
            let below = name.labels().count().checked_sub(depth + 1)?;
            // A parent that has its row already takes in any further name.
            let is_their_row = below == 0 && name.labels().next() == Some(b"*");
            if !is_their_row && !is_chosen(name, row) {
                return None;
            }
            let parent = sizes.entry((name.suffixes().nth(below + 1)?, key));
            let index = parent.index();
            *parent.or_default() += if is_their_row { crowd } else { 1 };
            Some(index)
        }));
        let mut folded = Vec::from_iter(sizes.into_iter().map(|((parent, key), size)| {
            (size >= crowd).then(|| (wildcard(parent), key.clone(), V::default()))
        }));
        let mut parents = parents.into_iter();
        self.rows.retain(|_, row| {
            let parent = parents.next().flatten();
            let sum = parent.and_then(|index| folded[index].as_mut());
            sum.map(|(.., sum)| sum.merge(std::mem::take(row)))
                .is_none()
        });
        for (name, key, sum) in folded.into_iter().flatten() {
            self.row(name, key).merge(sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl Merge for u64 {
        fn merge(&mut self, other: Self) {
            *self += other;
        }
    }

    fn table(names: impl IntoIterator<Item = (String, u64)>) -> NameTable<(), u64> {
        let mut table = NameTable::default();
        for (name, count) in names {
            *table.row(name.parse().unwrap(), ()) += count;
        }
        table
    }

    fn is_rare(_: &Name, count: &u64) -> bool {
        *count <= RARE
    }

    #[test]
    fn a_crowd_goes_under_its_nearest_parent_and_other_names_stay() {
        let flat = (0..20).map(|n| (format!("r{n}.cdn.flood.test"), 2));
        let deep = (0..20).map(|n| (format!("a{n}.b{n}.deep.test"), 1));
        let few = (0..5).map(|n| (format!("w{n}.corp.test"), 1));
        let unrelated = (0..20).map(|n| (format!("site{n}.test"), 1));
        let busy = ("api.cdn.flood.test".to_owned(), 50);
        let mut table = table(flat.chain(deep).chain(few).chain(unrelated).chain([busy]));
        table.fold_random(is_rare);
        for (name, count) in [
            ("*.cdn.flood.test", 40),
            ("*.deep.test", 20),
            ("api.cdn.flood.test", 50),
        ] {
            assert_eq!(*table.row(name.parse().unwrap(), ()), count, "{name}");
        }
        assert_eq!(table.rows.len(), 3 + 5 + 20);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn shrinking_frees_a_quarter_and_loses_no_count(
            names in prop::collection::btree_map("([a-d*]{1,2}\\.){1,14}", 1..20u64, 32..100),
        ) {
            let mut table = table(names);
            let (len, total) = (table.rows.len(), table.rows.values().sum::<u64>());
            table.shrink(is_rare, |_, count| *count);
            prop_assert!(table.rows.len() <= len * 3 / 4);
            prop_assert_eq!(table.rows.values().sum::<u64>(), total);
        }
    }
}
