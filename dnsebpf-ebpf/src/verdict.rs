//! The one place where a packet's outcome is counted.

use core::num::NonZeroU32;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_log_ebpf::debug;
use dnsebpf_common::Outcome;

use crate::maps::{self, OUTCOMES};

/// An outcome, and what the program returns. They share a word that is never zero, so that `None`
/// leaves no register undefined: the verifier refuses even a copy of one.
#[derive(Clone, Copy)]
pub struct Verdict(NonZeroU32);

impl Verdict {
    pub const OTHER_TRAFFIC: Self = Self::pass(Outcome::OtherTraffic);
    pub const UNROUTABLE: Self = Self::drop(Outcome::DroppedUnroutable);
    /// CoreDNS would relay a refusal to its client, whereas silence sends it to its next resolver.
    pub const LOOP: Self = Self::drop(Outcome::DroppedLoop);
    pub const ERROR: Self = Self::drop(Outcome::DroppedError);

    #[inline(always)]
    pub const fn new(outcome: Outcome, action: i32) -> Self {
        Self(NonZeroU32::new(1 << 16 | (action as u8 as u32) << 8 | outcome as u32).unwrap())
    }

    /// On to the next program. `TC_ACT_OK` would skip the CNI's, and with it the pod's policy.
    pub const fn pass(outcome: Outcome) -> Self {
        Self::new(outcome, TC_ACT_UNSPEC)
    }

    pub const fn drop(outcome: Outcome) -> Self {
        Self::new(outcome, TC_ACT_SHOT)
    }

    #[inline(always)]
    pub fn action(self) -> i32 {
        ((self.0.get() >> 8) as i8).into()
    }

    #[inline(always)]
    pub fn count(self, context: &impl EbpfContext) -> i32 {
        let outcome = self.0.get() & 0xff;
        if let Some(count) = maps::value(OUTCOMES.get_ptr_mut(outcome)) {
            *count += 1;
        }
        if outcome != Outcome::OtherTraffic as u32 && outcome != Outcome::XdpPassed as u32 {
            debug!(context, "outcome {}", outcome);
        }
        self.action()
    }
}
