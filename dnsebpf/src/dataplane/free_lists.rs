//! An allocator that lets the thread that answers queries use its freed blocks again.
//!
//! Queries come in batches, and each makes the same dozen allocations. glibc keeps only seven freed
//! blocks of a size, and none over 1 KiB, so without this it spends a seventh of a miss on them.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

/// glibc's blocks come in steps of this size, less its header. So rounding up to one costs nothing.
const STEP: usize = 16;
const HEADER: usize = 8;
/// Blocks of up to about 4 KiB are kept.
const SIZE_CLASSES: usize = 256;
/// tokio aligns its tasks to this, and glibc is slowest with such blocks. They have classes of their own.
const TASK_ALIGNMENT: usize = 128;
const TASK_CLASSES: usize = 16;
const CLASSES: usize = SIZE_CLASSES + TASK_CLASSES;
const MAX_KEPT_BYTES: usize = 512 << 10;

struct FreeLists {
    /// Each block starts with a pointer to the next of its class.
    heads: [Cell<*mut u8>; CLASSES],
    /// How many more bytes may be kept.
    room: Cell<usize>,
}

thread_local! {
    static LISTS: FreeLists = const {
        FreeLists {
            heads: [const { Cell::new(null_mut()) }; CLASSES],
            room: Cell::new(0),
        }
    };
}

impl FreeLists {
    fn pop(&self, class: usize) -> Option<*mut u8> {
        let block = Some(self.heads[class].get()).filter(|block| !block.is_null())?;
        // SAFETY: `push` wrote the pointer, and nothing else has had the block since.
        self.heads[class].set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + layout_of(class).size());
        Some(block)
    }

    /// False if there is no room.
    ///
    /// # Safety
    /// The block must have the layout of `class`, and must not be used again unless `pop` gives it.
    unsafe fn push(&self, class: usize, block: *mut u8) -> bool {
        let Some(room) = self.room.get().checked_sub(layout_of(class).size()) else {
            return false;
        };
        self.room.set(room);
        // SAFETY: every class has the size and the alignment for a pointer.
        unsafe { (block.cast::<*mut u8>()).write(self.heads[class].replace(block)) };
        true
    }
}

fn class_of(layout: Layout) -> Option<usize> {
    if layout.align() == TASK_ALIGNMENT {
        let class = SIZE_CLASSES + layout.size().saturating_sub(1) / TASK_ALIGNMENT;
        return (class < CLASSES).then_some(class);
    }
    let class = (layout.size() + HEADER).div_ceil(STEP).max(2);
    (class < SIZE_CLASSES && layout.align() <= STEP).then_some(class)
}

fn layout_of(class: usize) -> Layout {
    let (size, alignment) = match class.checked_sub(SIZE_CLASSES) {
        Some(steps) => ((steps + 1) * TASK_ALIGNMENT, TASK_ALIGNMENT),
        None => (class * STEP - HEADER, STEP),
    };
    // SAFETY: the alignment is a power of two, and the size is small.
    unsafe { Layout::from_size_align_unchecked(size, alignment) }
}

/// What the system is asked for. Every thread rounds up alike, since any block may be freed on the
/// one that keeps them.
fn rounded(layout: Layout) -> Layout {
    class_of(layout).map_or(layout, layout_of)
}

/// Frees the blocks that this thread has kept, which may pin pages, and lets it keep blocks from now
/// on. The thread must live as long as the process.
pub(crate) fn renew() {
    LISTS.with(|lists| {
        for class in 0..CLASSES {
            while let Some(block) = lists.pop(class) {
                // SAFETY: the system gave the block with this layout.
                unsafe { System.dealloc(block, layout_of(class)) };
            }
        }
        lists.room.set(MAX_KEPT_BYTES);
    });
}

/// The binary's global allocator.
pub struct Allocator;

// SAFETY: every block comes from the system with the `rounded` layout, which is at least as large and
// as aligned, and goes back with it. A list is one thread's own, and holds only freed blocks.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let kept = class_of(layout).and_then(|class| LISTS.with(|lists| lists.pop(class)));
        // SAFETY: the size is not zero.
        kept.unwrap_or_else(|| unsafe { System.alloc(rounded(layout)) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block has the rounded layout, and the caller is done with it.
        unsafe {
            let keep = |class| LISTS.with(|lists| lists.push(class, block));
            if !class_of(layout).is_some_and(keep) {
                System.dealloc(block, rounded(layout));
            }
        }
    }

    /// Large zeroed blocks take no memory until they are touched, which the default would undo.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero.
        unsafe { System.alloc_zeroed(rounded(layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block, and for the size with this alignment.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            if class_of(layout).or(class_of(new_layout)).is_none() {
                return System.realloc(block, layout, size);
            }
            let new = self.alloc(new_layout);
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn blocks_keep_their_bytes_and_alignment_and_no_more_than_the_bound_is_kept() {
        let mut rng = StdRng::seed_from_u64(53);
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::with_capacity(20_000);
        renew();
        for step in 0..20_000 {
            let size = rng.random_range(1..6000);
            // SAFETY: each block is used within its layout, until it is freed with that.
            unsafe {
                if live.is_empty() || rng.random_bool(if step < 10_000 { 0.6 } else { 0.2 }) {
                    let layout =
                        Layout::from_size_align(size, 1 << rng.random_range(0..9)).unwrap();
                    let block = Allocator.alloc(layout);
                    assert!(block.addr().is_multiple_of(layout.align()));
                    block.write_bytes(step as u8, size);
                    live.push((block, layout, step as u8));
                    continue;
                }
                let (block, layout, filler) = live.swap_remove(rng.random_range(0..live.len()));
                let block = Allocator.realloc(block, layout, size);
                let kept = std::slice::from_raw_parts(block, layout.size().min(size));
                assert!(kept.iter().all(|&byte| byte == filler));
                block.write_bytes(0, size);
                Allocator.dealloc(
                    block,
                    Layout::from_size_align(size, layout.align()).unwrap(),
                );
            }
        }
        let kept_bytes = || {
            let each = |class| {
                LISTS
                    .with(|lists| lists.pop(class))
                    .map(|_| layout_of(class).size())
            };
            (0..CLASSES)
                .flat_map(|class| std::iter::from_fn(move || each(class)))
                .sum::<usize>()
        };
        assert!((MAX_KEPT_BYTES / 2..=MAX_KEPT_BYTES).contains(&kept_bytes()));
    }
}
