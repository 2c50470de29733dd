//! Makes glibc's allocator give freed memory back to the system.

#![allow(unsafe_code)]

/// Allocations of this size or more get pages of their own, which go back when they are freed.
/// No query needs as much.
#[cfg(target_env = "gnu")]
const MMAP_THRESHOLD: libc::c_int = 256 << 10;
/// A heap shrinks once this much at its end is free.
#[cfg(target_env = "gnu")]
const TRIM_THRESHOLD: libc::c_int = 1 << 20;

/// Fixes both thresholds. Otherwise glibc raises them to the largest block that was ever freed, and
/// after one large file it keeps tens of megabytes for good. Call it before any thread starts.
pub(crate) fn fix_thresholds() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is allocating, and both values are in range.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, TRIM_THRESHOLD);
    }
}

/// Returns the free pages in the middle of every heap. Each heap is locked in turn.
pub(crate) fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
