//! What became of a packet. Each program counts exactly one outcome for each packet it sees.

macro_rules! outcomes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Outcome {
            $($(#[$doc])* $variant,)*
        }

        impl Outcome {
            /// In the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

outcomes! {
    /// Not for us: handed to the next program untouched.
    OtherTraffic = "other_traffic",
    /// DNS from a pod that the CNI must see first.
    LeftToCni = "left_to_cni",
    /// Answered in the kernel, at tc.
    Hit = "hit",
    /// Answered in the kernel, at XDP.
    XdpHit = "xdp_hit",
    /// Handed from XDP to the stack, where tc sees it next.
    XdpPassed = "xdp_passed",
    /// Sent to the daemon: not cached, or expired.
    Miss = "miss",
    /// Sent to the daemon: the reply is larger than the client takes.
    MissTooLarge = "miss_too_large",
    /// Sent to the daemon: not a plain query in one datagram.
    MissUnusual = "miss_unusual",
    /// Sent to the daemon: the entry was replaced while it was being read.
    MissChanged = "miss_changed",
    /// Sent to the daemon: TCP, or anything else but DNS over UDP.
    Steered = "steered",
    /// From the daemon, sent back the way the query came.
    Reply = "reply",
    /// Left to its ordinary path: there is no daemon, or the connection is older than the hook.
    FallbackPassed = "fallback_passed",
    /// No daemon: readdressed to the fallback.
    FallbackTranslated = "fallback_translated",
    /// From the fallback, given the source that the client expects.
    FallbackReply = "fallback_reply",
    /// No daemon and no fallback: answered with REFUSED or a TCP reset.
    Refused = "refused",
    /// Forwarded to a local address from an uplink.
    DroppedUplink = "dropped_uplink",
    /// No daemon, and the fallback might send it straight back.
    DroppedLoop = "dropped_loop",
    /// On one of our own devices, with nowhere to go.
    DroppedUnroutable = "dropped_unroutable",
    /// The kernel failed to change the packet, as when it is out of memory.
    DroppedError = "dropped_error",
}
