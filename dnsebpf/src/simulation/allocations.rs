//! The allocator of unit tests. It counts what each thread allocates, so that a test can bound
//! memory and work without a clock.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { kept: 0, peak: 0, total: 0 }) };
}

/// Bytes, with what glibc adds to each allocation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Allocated and not freed.
    pub kept: isize,
    /// The highest that `kept` has been.
    pub peak: isize,
    /// Allocated, whether or not it was freed.
    pub total: isize,
}

/// Returns what `work` allocated on this thread. Calls do not nest.
pub(crate) fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.take();
    (work(), USAGE.take())
}

struct Counting;

fn count(freed: usize, allocated: usize) {
    let chunk = |size: usize| match size {
        0 => 0,
        size => (size + 8).next_multiple_of(16).max(32) as isize,
    };
    let mut usage = USAGE.get();
    usage.kept += chunk(allocated) - chunk(freed);
    usage.peak = usage.peak.max(usage.kept);
    usage.total += chunk(allocated);
    USAGE.set(usage);
}

// SAFETY: each call goes to `System` as it is, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
