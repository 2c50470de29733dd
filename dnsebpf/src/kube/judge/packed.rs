//! A compact form for the objects that are kept in bulk.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kube::footprint::{Footprint, allocation};

/// A value that is kept as JSON. A policy's many small lists and maps take ten times that room.
#[derive(Clone, PartialEq)]
pub struct Packed<T>(Box<[u8]>, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Packed<T> {
    pub fn new(value: &T) -> Self {
        // Copying, not shrinking, leaves no gap in the heap.
        let json = serde_json::to_vec(value).unwrap_or_default();
        Self(json.as_slice().into(), PhantomData)
    }

    /// `None` only if `T` does not read what it writes.
    pub fn unpack(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }
}

impl<T> Footprint for Packed<T> {
    fn heap_bytes(&self) -> usize {
        allocation(self.0.len())
    }
}
