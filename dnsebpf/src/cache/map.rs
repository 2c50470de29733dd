//! A hash map that grows and shrinks a little at a time.
//!
//! An ordinary one rehashes and moves everything when it is full, and every query waits meanwhile.
//! This one uses linear hashing (Litwin, 1980): an insertion splits at most two buckets, and a
//! removal merges at most four.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

use super::chunked_vec::ChunkedVec;

const MIN_BUCKETS_PER_ITEM: usize = 2;
const MAX_BUCKETS_PER_ITEM: usize = 4;

/// Ends a bucket's chain.
const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Link {
    hash: u32,
    /// The index of the next item in its bucket.
    next: u32,
}

/// Its items also have the indices from 0 up to its length. Keys must bring their own secret hash.
pub(super) struct IncrementalMap<K, V> {
    items: ChunkedVec<(K, V)>,
    /// One for each item. Kept apart from the items, they are small enough to stay in the CPU's cache.
    links: ChunkedVec<Link>,
    /// The index of each bucket's first item.
    buckets: ChunkedVec<u32>,
}

impl<K, V> Default for IncrementalMap<K, V> {
    fn default() -> Self {
        let mut buckets = ChunkedVec::default();
        buckets.push(END);
        Self {
            items: ChunkedVec::default(),
            links: ChunkedVec::default(),
            buckets,
        }
    }
}

impl<K: Hash + Eq, V> IncrementalMap<K, V> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn index_of(&self, key: &K) -> Option<usize> {
        if self.len() == 0 {
            return None;
        }
        let hash = hash_of(key);
        let mut index = self.buckets[self.bucket_of(hash)];
        while index != END {
            let link = self.links[index as usize];
            if link.hash == hash && self.items[index as usize].0 == *key {
                return Some(index as usize);
            }
            index = link.next;
        }
        None
    }

    pub fn get_mut(&mut self, index: usize) -> Option<(&K, &mut V)> {
        let (key, value) = (index < self.len()).then(|| &mut self.items[index])?;
        Some((key, value))
    }

    /// Returns the new item's index, which is the last. The key must not be in the map already.
    pub fn push(&mut self, key: K, value: V) -> usize {
        let index = self.len();
        let hash = hash_of(&key);
        self.links.push(Link { hash, next: END });
        self.items.push((key, value));
        self.link(index);
        while self.buckets.len() < MIN_BUCKETS_PER_ITEM * self.len() {
            self.split_bucket();
        }
        index
    }

    /// The last item takes the index of the one that is removed.
    pub fn swap_remove(&mut self, index: usize) -> Option<(K, V)> {
        if index >= self.len() {
            return None;
        }
        let last = self.len() - 1;
        self.unlink(index);
        if index != last {
            self.unlink(last);
        }
        self.links.swap_remove(index);
        if index != last {
            self.link(index);
        }
        while self.buckets.len() > (MAX_BUCKETS_PER_ITEM * last).max(1) {
            let first = self.buckets.pop()?;
            self.link_chain(first);
        }
        self.items.swap_remove(index)
    }

    /// The hash's low bits, less the highest of them if that bucket has not been split off yet.
    fn bucket_of(&self, hash: u32) -> usize {
        let count = self.buckets.len();
        let mask = count.next_power_of_two() - 1;
        let bucket = hash as usize & mask;
        if bucket < count {
            bucket
        } else {
            bucket & (mask >> 1)
        }
    }

    fn split_bucket(&mut self) {
        let new = self.buckets.len();
        let source = new - (1 << new.ilog2());
        self.buckets.push(END);
        let first = std::mem::replace(&mut self.buckets[source], END);
        self.link_chain(first);
    }

    /// Puts each item of a chain that no bucket leads to into its own bucket.
    fn link_chain(&mut self, mut index: u32) {
        while index != END {
            let next = self.links[index as usize].next;
            self.link(index as usize);
            index = next;
        }
    }

    fn link(&mut self, index: usize) {
        let bucket = self.bucket_of(self.links[index].hash);
        self.links[index].next = std::mem::replace(&mut self.buckets[bucket], index as u32);
    }

    fn unlink(&mut self, index: usize) {
        let Link { hash, next } = self.links[index];
        let bucket = self.bucket_of(hash);
        let mut link = &mut self.buckets[bucket];
        while *link as usize != index {
            let earlier = *link as usize;
            link = &mut self.links[earlier].next;
        }
        *link = next;
    }
}

fn hash_of(key: &impl Hash) -> u32 {
    FixedState::default().hash_one(key) as u32
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_an_ordinary_map_and_changes_a_few_buckets_at_a_time() {
        let mut rng = StdRng::seed_from_u64(53);
        let (mut map, mut model) = (IncrementalMap::default(), IndexMap::new());
        // Up to thousands of items and back to none, twice.
        for share_of_insertions in [0.8, 0.1, 0.8, 0.0] {
            for value in 0..10_000 {
                let (key, buckets) = (rng.random_range(0..20_000), map.buckets.len());
                assert_eq!(map.index_of(&key), model.get_index_of(&key));
                if !rng.random_bool(share_of_insertions) {
                    let index = rng.random_range(0..=model.len());
                    assert_eq!(map.swap_remove(index), model.swap_remove_index(index));
                } else if !model.contains_key(&key) {
                    assert_eq!(map.push(key, value), model.insert_full(key, value).0);
                }
                assert!(map.buckets.len().abs_diff(buckets) <= MAX_BUCKETS_PER_ITEM);
            }
            for (index, key) in model.keys().enumerate() {
                assert_eq!(map.index_of(key), Some(index));
            }
        }
        assert_eq!((map.items.len(), map.buckets.len()), (0, 1));
    }
}
