//! The one writer of the kernel's cache.
//!
//! Entries are appended to a ring of pages, and the oldest page is evicted whole. It is unlinked a
//! page before it is overwritten, so a reader meets reused memory only after a long stall.

use core::sync::atomic::{Ordering, fence};

use crate::encode::{Encoded, decode};
use crate::table::{HEADER_LEN, PAGE_SPAN, Slot, WAYS};
use crate::{Bucket, Key, Page, Reply};

/// Where the next entry goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    lap: u16,
    page: usize,
    offset: usize,
}

pub struct Store<'a> {
    /// A power of two of them.
    pub buckets: &'a mut [Bucket],
    /// From [`crate::MIN_PAGES`] to [`crate::MAX_PAGES`] of them.
    pub pages: &'a mut [Page],
    pub cursor: &'a mut Cursor,
    pub seed: u64,
}

impl Store<'_> {
    /// False, with any older entry withdrawn, if the kernel cannot serve this reply.
    pub fn publish(&mut self, key: &Key, reply: &Reply) -> bool {
        let Some(encoded) = Encoded::new(key, reply) else {
            self.withdraw(key);
            return false;
        };
        if self.cursor.offset >= PAGE_SPAN {
            self.turn_page();
        }
        let Cursor { lap, page, offset } = *self.cursor;
        let space = &mut self.pages[page].0[offset..];
        encoded.write(space);
        // An empty header ends the page's entries.
        space[encoded.len()..][..HEADER_LEN].fill(0);
        self.cursor.offset += encoded.len();

        let hash = key.hash(self.seed);
        let index = self.bucket_index(hash);
        let way = self.way_for(&self.buckets[index], hash);
        fence(Ordering::Release);
        self.buckets[index].hits[way] = 0;
        self.buckets[index].slots[way] = Slot::new(hash, lap, page, offset).0;
        true
    }

    pub fn withdraw(&mut self, key: &Key) {
        if let Some((index, way)) = self.find(key) {
            self.buckets[index].slots[way] = Slot::EMPTY.0;
        }
    }

    pub fn clear(&mut self) {
        for slot in self.buckets.iter_mut().flat_map(|bucket| &mut bucket.slots) {
            *slot = Slot::EMPTY.0;
        }
    }

    /// How often the kernel has answered from the entry, up to 1,000. `None` if there is none.
    pub fn hits(&self, key: &Key) -> Option<u32> {
        self.find(key)
            .map(|(index, way)| self.buckets[index].hits[way].into())
    }

    fn bucket_index(&self, hash: u64) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    fn find(&self, key: &Key) -> Option<(usize, usize)> {
        let hash = key.hash(self.seed);
        let index = self.bucket_index(hash);
        let slots = self.buckets[index].slots.map(Slot);
        let way = slots.iter().position(|slot| slot.may_hold(hash))?;
        (entry(self.pages, slots[way])?.0 == *key).then_some((index, way))
    }

    /// A reader tries only the first slot with its mark, so that one is replaced if there is one.
    /// Otherwise an empty slot is taken, or else the one whose entry expires first.
    fn way_for(&self, bucket: &Bucket, hash: u64) -> usize {
        let slots = bucket.slots.map(Slot);
        let expiry =
            |&way: &usize| entry(self.pages, slots[way]).map(|(_, reply)| reply.expires_ns);
        (slots.iter().position(|slot| slot.may_hold(hash)))
            .or_else(|| slots.iter().position(|&slot| slot == Slot::EMPTY))
            .or_else(|| (0..WAYS).min_by_key(expiry))
            .unwrap_or_default()
    }

    fn turn_page(&mut self) {
        let page = (self.cursor.page + 1) % self.pages.len();
        let lap = self.cursor.lap.wrapping_add((page == 0).into());
        *self.cursor = Cursor {
            lap,
            page,
            offset: 0,
        };
        self.unlink((page + 1) % self.pages.len());
        fence(Ordering::SeqCst);
    }

    fn unlink(&mut self, page: usize) {
        let mut offset = 0;
        while let Some((key, _, len)) = decode(&self.pages[page].0[offset..]) {
            let index = self.bucket_index(key.hash(self.seed));
            for slot in &mut self.buckets[index].slots {
                if Slot(*slot).page() == page {
                    *slot = Slot::EMPTY.0;
                }
            }
            offset += len;
        }
    }
}

fn entry(pages: &[Page], slot: Slot) -> Option<(Key<'_>, Reply<'_>)> {
    let (key, reply, _) = decode(&pages.get(slot.page())?.0[slot.offset()..])?;
    Some((key, reply))
}

/// Every entry of a table that another process may still be writing, passed through `copy`. A copy
/// is dropped if its entry was replaced meanwhile.
pub fn entries<'a, T>(
    buckets: &'a [Bucket],
    pages: &'a [Page],
    copy: impl Fn(Key, Reply) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    buckets
        .iter()
        .flat_map(|bucket| &bucket.slots)
        .filter_map(move |slot| {
            let before = Slot(*core::hint::black_box(slot));
            if before == Slot::EMPTY {
                return None;
            }
            fence(Ordering::Acquire);
            let copied = entry(pages, before).map(|(key, reply)| copy(key, reply));
            fence(Ordering::Acquire);
            copied.filter(|_| *core::hint::black_box(slot) == before.0)
        })
}
