//! The replies that a TCP connection has yet to write.

use std::collections::VecDeque;

use crate::wire::framing::append_frame;

/// Small replies share a chunk until it is this long, and so leave in one write.
const CHUNK_LEN: usize = 8192;
/// An emptied chunk of up to this size is used again.
const KEPT_CAPACITY: usize = 512;

/// Kept in chunks, so that a long queue is never copied and is freed as it is written.
#[derive(Default)]
pub(super) struct Unsent {
    chunks: VecDeque<Vec<u8>>,
    len: usize,
    allocated: usize,
}

impl Unsent {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn allocated(&self) -> usize {
        self.allocated
    }

    /// Adds the message that `write` appends, after its length.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let open = self.chunks.pop_back_if(|last| last.len() < CHUNK_LEN);
        let mut chunk = open.unwrap_or_default();
        let (len, capacity) = (chunk.len(), chunk.capacity());
        append_frame(&mut chunk, write);
        if chunk.len() >= CHUNK_LEN {
            chunk.shrink_to_fit();
        }
        self.len += chunk.len() - len;
        self.allocated = self.allocated + chunk.capacity() - capacity;
        self.chunks.push_back(chunk);
    }

    /// The bytes to write next.
    pub fn front(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| chunk)
    }

    /// Removes bytes of [`Self::front`] that were written.
    pub fn advance(&mut self, written: usize) {
        self.len -= written;
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.drain(..written);
            if chunk.is_empty() && (self.len > 0 || chunk.capacity() > KEPT_CAPACITY) {
                self.allocated -= chunk.capacity();
                self.chunks.pop_front();
            }
        }
    }
}
