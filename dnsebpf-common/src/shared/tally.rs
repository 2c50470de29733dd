//! Counting what each client has used in a period, so that none can use up what they all share.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounded::masked;
use crate::{Address, MAX_SLOTS};

const CLIENTS: usize = 2 * MAX_SLOTS as usize;

/// A client's index in a [`SharedTally`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientIndex(u32);

impl ClientIndex {
    #[inline(always)]
    pub fn of_slot(slot: u16) -> Self {
        Self(slot.into())
    }

    /// For a client with no slot. Masquerading hides its address, and a bridge hides its interface,
    /// so both are used. Two such clients may get the same index.
    #[inline(always)]
    pub fn of_unhooked(ifindex: u32, source: Address) -> Self {
        let mixed = ifindex.rotate_left(8) ^ u32::from_be_bytes(source.last_octets());
        Self(MAX_SLOTS + (mixed.wrapping_mul(0x9e37_79b9) >> 16) % MAX_SLOTS)
    }
}

/// Each count is stored with its period's number, so a new period needs no clearing. CPUs that add
/// at the same time may lose an addition.
#[repr(C)]
pub struct SharedTally {
    total: AtomicU64,
    clients: [AtomicU64; CLIENTS],
}

impl Default for SharedTally {
    fn default() -> Self {
        Self {
            total: AtomicU64::new(0),
            clients: [const { AtomicU64::new(0) }; CLIENTS],
        }
    }
}

impl SharedTally {
    #[inline(always)]
    pub fn total(&self, period: u32) -> u32 {
        count(&self.total, period)
    }

    #[inline(always)]
    pub fn of(&self, client: ClientIndex, period: u32) -> u32 {
        count(self.client(client), period)
    }

    #[inline(always)]
    pub fn add(&self, client: ClientIndex, period: u32) {
        for word in [&self.total, self.client(client)] {
            let count = count(word, period).wrapping_add(1);
            word.store(u64::from(period) << 32 | u64::from(count), Relaxed);
        }
    }

    /// Whether the client has used less than half of what is left of `limit`. So one client gets a
    /// third at most, and no number of greedy ones uses it all.
    #[inline(always)]
    pub fn is_within_share(&self, client: ClientIndex, period: u32, limit: u32) -> bool {
        2 * u64::from(self.of(client, period)) + u64::from(self.total(period)) < u64::from(limit)
    }

    #[inline(always)]
    fn client(&self, ClientIndex(index): ClientIndex) -> &AtomicU64 {
        &self.clients[masked::<{ CLIENTS - 1 }>(index as usize)]
    }
}

#[inline(always)]
fn count(word: &AtomicU64, period: u32) -> u32 {
    let word = word.load(Relaxed);
    if (word >> 32) as u32 == period {
        word as u32
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets the clients take turns until none may take more, and returns what the first one got.
    fn take_all(tally: &SharedTally, slots: core::ops::Range<u16>, period: u32) -> u32 {
        for _ in 0..3000 {
            for client in slots.clone().map(ClientIndex::of_slot) {
                if tally.is_within_share(client, period, 3000) {
                    tally.add(client, period);
                }
            }
        }
        tally.of(ClientIndex::of_slot(slots.start), period)
    }

    #[test]
    fn greedy_clients_leave_room_for_a_later_one_and_each_period_starts_afresh() {
        let tally = SharedTally::default();
        assert_eq!(take_all(&tally, 2..3, 1), 1000);
        assert_eq!(take_all(&tally, 2..12, 2), 250);
        assert_eq!(take_all(&tally, 12..13, 2), 167);
        assert_eq!(tally.total(3), 0);
    }
}
