//! A cached reply as the daemon hands it to the kernel.

/// The scope of cluster DNS's own pods, whose queries must never go back to cluster DNS.
pub const CLUSTER_DNS_SCOPE: u8 = u8::MAX;

/// The largest reply that the kernel sends, OPT included.
pub const MAX_REPLY_LEN: usize = 1232;

/// The key of a cached reply. The class is always IN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    /// The name is in wire form and lower case, with its final zero.
    pub name: &'a [u8],
    pub qtype: u16,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
    /// Addresses that are served by the same server blocks share a scope.
    pub scope: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// The header's second word. RD and CD are taken from each query instead.
    pub flags: u16,
    /// How many records the answer, authority and additional sections of `body` hold.
    pub counts: [u16; 3],
    /// The records, without OPT. Compression pointers assume that header and question come first.
    pub body: &'a [u8],
    /// The time of expiry on `CLOCK_MONOTONIC`.
    pub expires_ns: u64,
    /// Send the TTLs as `body` has them, instead of the time left.
    pub keep_ttls: bool,
    /// An EDNS client that advertises a larger size is treated as if it had advertised this one.
    pub udp_size_cap: u16,
    /// Start the answer's address records at a random one.
    pub rotate: bool,
    /// Report each hit to the daemon.
    pub log: bool,
    /// Hits are counted under this number, which only the daemon interprets.
    pub label: u32,
    /// A fingerprint of the server block. A later instance keeps the entry only if it has that
    /// block.
    pub origin: u64,
}
