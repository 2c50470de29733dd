//! Counts by key in bounded memory. The rarest keys are dropped, so the counts of the busiest stay
//! nearly exact.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use super::protocol::top::Counts;

const MAX_KEYS: usize = 2048;

pub struct Tally<K>(HashMap<K, Counts>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash> Tally<K> {
    pub fn counts(&mut self, key: &K) -> &mut Counts {
        if self.0.len() >= MAX_KEYS && !self.0.contains_key(key) {
            let mut queries: Vec<u64> = self.0.values().map(|counts| counts.queries).collect();
            let median = *queries.select_nth_unstable(MAX_KEYS / 2).1;
            self.0.retain(|_, counts| counts.queries > median);
        }
        self.0.entry(key.clone()).or_default()
    }

    pub fn busiest(self, rows: usize) -> Vec<(K, Counts)> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(_, counts)| Reverse(counts.queries));
        all.truncate(rows);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_rare_keys_neither_grows_it_nor_hides_a_busy_one() {
        let mut tally = Tally::default();
        for key in 1..=100_000 {
            tally.counts(&key).queries += 1;
            tally.counts(&0).queries += u64::from(key % 100 == 0);
            assert!(tally.0.len() <= MAX_KEYS);
        }
        let (key, counts) = tally.busiest(1)[0];
        assert_eq!((key, counts.queries), (0, 1000));
    }
}
