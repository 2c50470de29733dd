//! A BPF array, mapped into this process.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::Pod;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// The programs read and write the same memory at any time. That is harmless for the way it is
/// used here: any bits are a valid `T`, each field has one writer, and no index is taken on trust.
pub struct SharedMemory<T> {
    start: NonNull<T>,
    len: usize,
    _map: MapData,
}

// SAFETY: the mapping belongs to no thread, and `T` is plain data.
unsafe impl<T: Pod> Send for SharedMemory<T> {}

impl<T: Pod> SharedMemory<T> {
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

impl<T> Deref for SharedMemory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `len` values, starts on a page, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for SharedMemory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for SharedMemory<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows it any more.
        let _ = unsafe { munmap(self.start.cast(), self.len * size_of::<T>()) };
    }
}
