//! How `--memory-limit` is divided.

use crate::serve;

/// The program itself, its threads, and the maps whose size is fixed.
const FIXED_BYTES: usize = 16 << 20;
const MIN_SPARE_BYTES: usize = 4 << 20;
const DEFAULT_SPARE_BYTES: usize = 32 << 20;

/// The figures in the comments are for the default limit of 48 MiB.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    /// The userspace cache: 8 MiB.
    pub cache_bytes: usize,
    /// The pages of the kernel's cache: 2 MiB. Its buckets add 40% to 80%. Both are resident whether
    /// they are used or not, so only a raised limit gives it room for all that the userspace
    /// cache holds.
    pub kernel_cache_bytes: usize,
    /// The entries of each flow table: 4,096.
    pub flows: u32,
    /// The room for queries that wait for an upstream: 4,096 units of 2 KiB.
    pub waiting_room: usize,
    /// The history of failures: 512 KiB.
    pub history_bytes: usize,
    /// 512 TCP connections, or 10 MiB with their buffers in the kernel, and 2 MiB for each UDP socket.
    pub serving: serve::Limits,
}

impl Budget {
    pub fn new(memory_limit: usize) -> Self {
        let spare = memory_limit
            .saturating_sub(FIXED_BYTES)
            .max(MIN_SPARE_BYTES);
        Self {
            cache_bytes: spare / 4,
            kernel_cache_bytes: spare / 16 + spare.saturating_sub(DEFAULT_SPARE_BYTES) / 16,
            flows: (spare >> 13).min(1 << 20) as u32,
            waiting_room: spare >> 13,
            history_bytes: (spare / 64).min(1 << 20),
            serving: serve::Limits {
                tcp_connections: spare >> 16,
                socket_buffer_bytes: (spare / 16).min(16 << 20),
            },
        }
    }
}
