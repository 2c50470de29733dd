//! A vector that moves at most one chunk when it grows.

use std::ops::{Index, IndexMut};

const CHUNK_LEN: usize = 256;

/// Every chunk but the last is full.
pub(super) struct ChunkedVec<T>(Vec<Vec<T>>);

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ChunkedVec<T> {
    pub fn len(&self) -> usize {
        let last = self.0.last();
        last.map_or(0, |last| (self.0.len() - 1) * CHUNK_LEN + last.len())
    }

    pub fn push(&mut self, value: T) {
        match self.0.last_mut() {
            Some(last) if last.len() < CHUNK_LEN => last.push(value),
            _ => self.0.push(vec![value]),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = self.0.last_mut()?;
        let value = last.pop();
        if last.is_empty() {
            self.0.pop();
        } else if last.len() < last.capacity() / 4 {
            last.shrink_to(last.capacity() / 2);
        }
        value
    }

    /// The last value takes the index of the one that is removed.
    pub fn swap_remove(&mut self, index: usize) -> Option<T> {
        let last = self.pop()?;
        if index == self.len() {
            return Some(last);
        }
        Some(std::mem::replace(&mut self[index], last))
    }

    /// Up to a chunk of the values just before `end`, and the index of the first.
    pub fn run_before(&self, end: usize) -> (usize, &[T]) {
        let Some(last) = end.checked_sub(1) else {
            return (0, &[]);
        };
        let start = last / CHUNK_LEN * CHUNK_LEN;
        (start, &self.0[last / CHUNK_LEN][..end - start])
    }
}

impl<T> Index<usize> for ChunkedVec<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}

impl<T> IndexMut<usize> for ChunkedVec<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.0[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}
