//! How much memory a watched object takes.

use std::collections::BTreeMap;

pub trait Footprint {
    /// An estimate of the bytes that the value owns, apart from its own size.
    fn heap_bytes(&self) -> usize;
}

/// What malloc takes for a request of `len` bytes.
pub fn allocation(len: usize) -> usize {
    match len {
        0 => 0,
        _ => (len + 8).next_multiple_of(16).max(32),
    }
}

/// What one entry of this type takes in a large B-tree, whose nodes are about half full.
pub fn tree_slot<T>() -> usize {
    2 * size_of::<T>()
}

impl Footprint for () {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Footprint for String {
    fn heap_bytes(&self) -> usize {
        allocation(self.capacity())
    }
}

impl<T: Footprint> Footprint for Option<T> {
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<T: Footprint> Footprint for Vec<T> {
    fn heap_bytes(&self) -> usize {
        let of_items: usize = self.iter().map(T::heap_bytes).sum();
        allocation(self.capacity() * size_of::<T>()) + of_items
    }
}

impl Footprint for BTreeMap<String, String> {
    fn heap_bytes(&self) -> usize {
        // Even a tree of one entry has a whole node.
        let slots = if self.is_empty() {
            0
        } else {
            self.len().max(6)
        };
        let texts = self.iter().map(|(k, v)| k.heap_bytes() + v.heap_bytes());
        slots * tree_slot::<(String, String)>() + texts.sum::<usize>()
    }
}
