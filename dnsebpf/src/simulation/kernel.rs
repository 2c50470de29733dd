//! A stand-in for the kernel's cache and for the program that answers from it.
//!
//! It shows what the daemon has published and withdrawn. The `programs` suite tests the real one.

use std::collections::HashMap;

use dnsebpf_common::{Key, MAX_REPLY_LEN, Reply};
use parking_lot::Mutex;

use crate::cache::{Projection, Question, SECOND};
use crate::wire::{Answer, Flags, Query, ReplyLimits};

struct Published {
    answer: Answer,
    expires_ns: u64,
    keep_ttls: bool,
    udp_size_cap: u16,
    hits: u32,
}

#[derive(Default)]
pub struct Kernel(Mutex<HashMap<(Question, u8), Published>>);

impl Kernel {
    /// `None` for a miss.
    pub fn answer(&self, packet: &[u8], scope: u8, now: u64) -> Option<Vec<u8>> {
        let query = Query::parse(packet).ok()?;
        let mut entries = self.0.lock();
        let entry = entries.get_mut(&(Question::of(&query), scope))?;
        if entry.expires_ns <= now || query.has_end_to_end_option() {
            return None;
        }
        let mut answer = entry.answer.clone();
        if !entry.keep_ttls {
            answer.map_ttls(|_| (entry.expires_ns - now).div_ceil(SECOND) as u32);
        }
        let limits = ReplyLimits {
            udp_size_cap: entry.udp_size_cap,
            max_datagram: Some(MAX_REPLY_LEN as u16),
        };
        let mut reply = Vec::new();
        if answer.render(&query, limits, &mut reply).has(Flags::TC) {
            return None;
        }
        entry.hits += 1;
        Some(reply)
    }

    /// The question and the scope of each entry.
    pub fn keys(&self) -> Vec<(Question, u8)> {
        self.0.lock().keys().cloned().collect()
    }
}

fn map_key(key: &Key) -> (Question, u8) {
    (Question::from_key(key), key.scope)
}

impl Projection for Kernel {
    fn publish(&self, key: &Key, reply: &Reply) -> bool {
        if reply.body.len() > MAX_REPLY_LEN {
            self.withdraw(key);
            return false;
        }
        let published = Published {
            answer: Answer::from_parts(reply.flags, reply.counts, reply.body.to_vec()),
            expires_ns: reply.expires_ns,
            keep_ttls: reply.keep_ttls,
            udp_size_cap: reply.udp_size_cap,
            hits: 0,
        };
        self.0.lock().insert(map_key(key), published);
        true
    }

    fn withdraw(&self, key: &Key) {
        self.0.lock().remove(&map_key(key));
    }

    fn hits(&self, key: &Key) -> Option<u32> {
        Some(self.0.lock().get(&map_key(key))?.hits)
    }
}
