//! What the programs keep about the host's queries to the ClusterIP. No other instance reads this.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::bounded::masked;

/// The `SO_PRIORITY` of the daemon's own sockets, whose queries are never steered. It names no class,
/// so a qdisc treats it as zero. Unlike a mark, it has no effect on routing.
pub const OWN_PRIORITY: u32 = 0x0d45_0000;

const NOTES: usize = 1024;
/// Stands for every destination that is not the one steered address which a socket asks.
const ELSEWHERE: u8 = u8::MAX;

/// Each note is one word, at a place that its key picks. It is needed only for a moment, and losing
/// it to another key loses no query.
#[repr(C)]
pub struct SharedHost {
    /// If this is not zero, policy lets the host be served. The daemon sets it.
    pub is_served: AtomicU64,
    /// How many of the host's packets to the ClusterIP the programs have handled.
    pub packets: AtomicU64,
    /// A socket's cookie, and in the lowest byte the index of the address that it asked.
    asked: [AtomicU64; NOTES],
    /// The client's port and the DNS ID of a query that took the fallback.
    awaited: [AtomicU32; NOTES],
}

impl SharedHost {
    /// Notes which steered address, if any, an unconnected socket is sending to.
    ///
    /// A socket that has sent elsewhere is left alone from then on. Its packets may reach an exit in
    /// another order than they were sent in, and one for another server must not get our answer.
    #[inline(always)]
    pub fn note_asked(&self, cookie: u64, address: Option<usize>) {
        let place = self.asked_by(cookie);
        let held = place.load(Relaxed);
        let mut note = cookie << 8 | address.map_or(ELSEWHERE.into(), |index| index as u64);
        if held >> 8 == cookie && held != note {
            note |= u64::from(ELSEWHERE);
        }
        if held != note {
            place.store(note, Relaxed);
        }
    }

    /// A note serves one packet, since none corrects it once the daemon's cgroup programs are gone.
    #[inline(always)]
    pub fn take_asked(&self, cookie: u64) -> Option<usize> {
        let place = self.asked_by(cookie);
        let note = place.load(Relaxed);
        if note >> 8 != cookie || note as u8 == ELSEWHERE {
            return None;
        }
        place.store(0, Relaxed);
        Some((note as u8).into())
    }

    #[inline(always)]
    pub fn await_reply(&self, port: u16, id: u16) {
        let (place, note) = self.awaited_at(port, id);
        place.store(note, Relaxed);
    }

    /// Whether this is the first reply to a query that took the fallback.
    #[inline(always)]
    pub fn take_reply(&self, port: u16, id: u16) -> bool {
        let (place, note) = self.awaited_at(port, id);
        let is_awaited = note != 0 && place.load(Relaxed) == note;
        if is_awaited {
            place.store(0, Relaxed);
        }
        is_awaited
    }

    #[inline(always)]
    fn asked_by(&self, cookie: u64) -> &AtomicU64 {
        &self.asked[masked::<{ NOTES - 1 }>(cookie as usize)]
    }

    #[inline(always)]
    fn awaited_at(&self, port: u16, id: u16) -> (&AtomicU32, u32) {
        let place = &self.awaited[masked::<{ NOTES - 1 }>((port ^ id).into())];
        (place, u32::from(port) << 16 | u32::from(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> SharedHost {
        SharedHost {
            is_served: AtomicU64::new(0),
            packets: AtomicU64::new(0),
            asked: [const { AtomicU64::new(0) }; NOTES],
            awaited: [const { AtomicU32::new(0) }; NOTES],
        }
    }

    #[test]
    fn a_note_serves_one_packet_of_one_socket() {
        let (host, cookie) = (host(), 7);
        host.note_asked(cookie, Some(0));
        assert_eq!(host.take_asked(cookie + NOTES as u64), None);
        assert_eq!(host.take_asked(cookie), Some(0));
        assert_eq!(host.take_asked(cookie), None);
    }

    #[test]
    fn a_socket_whose_packets_could_be_confused_is_left_alone() {
        for destinations in [[None, Some(0)], [Some(0), None], [Some(0), Some(1)]] {
            let (host, cookie) = (host(), 7);
            for destination in destinations {
                host.note_asked(cookie, destination);
            }
            assert_eq!(host.take_asked(cookie), None, "{destinations:?}");
        }
    }

    #[test]
    fn only_the_first_reply_to_an_awaited_query_counts() {
        let host = host();
        host.await_reply(40_000, 1);
        assert!(!host.take_reply(40_001, 0) && !host.take_reply(0, 0));
        assert!(host.take_reply(40_000, 1));
        assert!(!host.take_reply(40_000, 1));
    }
}
