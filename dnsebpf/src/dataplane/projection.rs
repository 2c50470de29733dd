//! Lets the userspace cache write through to the kernel's.

use dnsebpf_common::{Key, Reply};

use super::kernel_cache::KernelCache;
use crate::cache::Projection;

impl Projection for KernelCache {
    fn publish(&self, key: &Key, reply: &Reply) -> bool {
        KernelCache::publish(self, key, reply)
    }

    fn withdraw(&self, key: &Key) {
        KernelCache::withdraw(self, key);
    }

    fn hits(&self, key: &Key) -> Option<u32> {
        KernelCache::hits(self, key)
    }
}
