//! A BPF array, mapped into this process.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use dnsebpf_common::shared::{
    SharedBucket, SharedControl, SharedEndpoint, SharedHost, SharedInterface, SharedPage,
    SharedSteering,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// A type that may be borrowed while the kernel or another process writes to it.
///
/// # Safety
///
/// The type must consist only of atomic integers, with no padding. Its size must be a multiple of
/// eight, since the kernel rounds the size of an array's values up to that.
pub unsafe trait AllAtomic: Sync {}

// SAFETY: each of these consists only of atomics, and `map` checks its size.
unsafe impl AllAtomic for AtomicU64 {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedBucket {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedControl {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedEndpoint {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedHost {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedInterface {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedPage {}
// SAFETY: as above.
unsafe impl AllAtomic for SharedSteering {}

/// The values of a BPF array. The programs, the kernel and other instances use the same memory at
/// any time, so it is never borrowed mutably.
pub struct SharedMemory<T: AllAtomic> {
    start: NonNull<T>,
    len: usize,
    _map: MapData,
}

// SAFETY: the mapping belongs to no thread, and is reached only as `&T`, where `T` is `Sync`.
unsafe impl<T: AllAtomic> Send for SharedMemory<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: AllAtomic> Sync for SharedMemory<T> {}

impl<T: AllAtomic> SharedMemory<T> {
    pub fn map(map: MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(
            info.value_size() as usize == size_of::<T>(),
            "a map's values have an unknown layout"
        );
        let len = info.max_entries() as usize;
        let bytes = NonZeroUsize::new(len * size_of::<T>()).context("a map is empty")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: this makes a new mapping, at an address that the kernel chooses.
        let start = unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, map.fd(), 0) };
        Ok(Self {
            start: start.context("cannot map a BPF array")?.cast(),
            len,
            _map: map,
        })
    }
}

impl<T: AllAtomic> Deref for SharedMemory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `len` values, starts on a page, and lives as long as `self`.
        // Any bytes are valid atomics, and atomics may change while they are borrowed.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

/// For an array of one value.
impl<T: AllAtomic> AsRef<T> for SharedMemory<T> {
    fn as_ref(&self) -> &T {
        &self[0]
    }
}

impl<T: AllAtomic> Drop for SharedMemory<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows it any more.
        let _ = unsafe { munmap(self.start.cast(), self.len * size_of::<T>()) };
    }
}
