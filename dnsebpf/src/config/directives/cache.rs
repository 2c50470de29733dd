//! `cache [TTL] [ZONES...]`

use std::time::Duration;

use crate::config::Zones;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cache {
    pub zones: Zones,
    pub success: CacheLimits,
    pub denial: CacheLimits,
    pub prefetch: Option<Prefetch>,
    pub serve_stale: Option<ServeStale>,
    /// How long an upstream's SERVFAIL is kept. Zero keeps none.
    pub servfail: Duration,
    /// Hits carry the stored TTL, with no countdown.
    pub keep_ttl: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheLimits {
    /// In entries.
    pub capacity: usize,
    /// In seconds. It wins over `min_ttl`.
    pub max_ttl: u32,
    pub min_ttl: u32,
    /// Replies for these names are not stored, though their TTLs are still clamped.
    pub disabled: Zones,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Prefetch {
    pub hits: u32,
    /// The longest gap between hits that still counts as popular.
    pub window: Duration,
    /// Refresh once this share of the TTL is left: 10 to 90.
    pub percentage: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ServeStale {
    /// How long after its expiry an entry may be served.
    pub age: Duration,
    /// None where the Corefile names no mode.
    pub mode: Option<StaleMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StaleMode {
    /// Answer, then refresh.
    Immediate,
    /// Ask first, for at most `wait`.
    Verify { wait: Option<Duration> },
}

impl Default for Cache {
    fn default() -> Self {
        let limits = |max_ttl| CacheLimits {
            capacity: 10_000,
            max_ttl,
            min_ttl: 5,
            disabled: Zones::default(),
        };
        Self {
            zones: Zones::all(),
            success: limits(3600),
            denial: limits(1800),
            prefetch: None,
            serve_stale: None,
            servfail: Duration::from_secs(5),
            keep_ttl: false,
        }
    }
}
