//! The one place where a packet's outcome is counted.

use core::num::NonZeroU32;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_log_ebpf::debug;
use dnsebpf_common::{Outcome, shared};

use crate::maps::OUTCOMES;

/// An outcome, together with the action that the program returns to the kernel.
///
/// They are packed into a word that is never zero, so that `Option<Verdict>` fits one register.
/// Otherwise `None` would leave a register undefined, and the verifier refuses even to copy one.
#[derive(Clone, Copy)]
pub struct Verdict(NonZeroU32);

impl Verdict {
    pub const OTHER_TRAFFIC: Self = Self::pass(Outcome::OtherTraffic);
    pub const UNROUTABLE: Self = Self::drop(Outcome::DroppedUnroutable);
    /// A query that might loop is dropped, not refused. CoreDNS would relay a refusal to its
    /// client, whereas after a timeout it tries its next resolver.
    pub const LOOP: Self = Self::drop(Outcome::DroppedLoop);
    pub const ERROR: Self = Self::drop(Outcome::DroppedError);

    #[inline(always)]
    pub const fn new(outcome: Outcome, action: i32) -> Self {
        Self(NonZeroU32::new(1 << 16 | (action as u8 as u32) << 8 | outcome as u32).unwrap())
    }

    /// Passes the packet to the next program. `TC_ACT_OK` would skip the CNI's program, and so the
    /// pod's policy.
    pub const fn pass(outcome: Outcome) -> Self {
        Self::new(outcome, TC_ACT_UNSPEC)
    }

    pub const fn drop(outcome: Outcome) -> Self {
        Self::new(outcome, TC_ACT_SHOT)
    }

    #[inline(always)]
    fn action(self) -> i32 {
        ((self.0.get() >> 8) as i8).into()
    }

    /// Counts the outcome, and returns the action.
    #[inline(always)]
    pub fn count(self, context: &impl EbpfContext) -> i32 {
        let outcome = self.0.get() & 0xff;
        if let Some(count) = OUTCOMES.get(outcome) {
            shared::add(count, 1);
        }
        if outcome != Outcome::OtherTraffic as u32 && outcome != Outcome::XdpPassed as u32 {
            debug!(context, "outcome {}", outcome);
        }
        self.action()
    }
}
