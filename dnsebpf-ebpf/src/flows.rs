//! Writing the flow tables, so that no client can evict another's flows.
//!
//! Each table evicts its least recently used entry. In each period the clients together may add
//! half of what it holds, and each has a share of those. So an entry stays for a period at
//! least. A client's further flows go to a second table, where they evict only other such flows.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::maps::LruHashMap;
use dnsebpf_common::shared::{ClientIndex, SharedSteering, SharedTally};
use dnsebpf_common::{Connection, ConnectionKey, Translation, TranslationKey};

use crate::hit::now_ns;
use crate::maps::{self, CONNECTIONS, EXCESS_CONNECTIONS, EXCESS_TRANSLATIONS, TRANSLATIONS};

/// A period lasts two to this power of nanoseconds: 69 s, which outlasts servers' idle timeouts.
const CONNECTION_PERIOD_BITS: u32 = 36;
/// This makes 1.07 s.
const TRANSLATION_PERIOD_BITS: u32 = 30;

#[inline(always)]
pub fn record_connection(
    client: ClientIndex,
    key: &ConnectionKey,
    owner: &Connection,
) -> Option<()> {
    let steering = maps::steering()?;
    let has_room = CONNECTIONS.get_ptr(key).is_some()
        || take_share(
            steering,
            &steering.connections,
            CONNECTION_PERIOD_BITS,
            client,
        );
    if has_room {
        CONNECTIONS.insert(key, owner, 0).ok()
    } else {
        EXCESS_CONNECTIONS.insert(key, owner, 0).ok()
    }
}

#[inline(always)]
pub fn record_translation(
    client: ClientIndex,
    key: &TranslationKey,
    translation: &Translation,
) -> Option<()> {
    let steering = maps::steering()?;
    let has_room = TRANSLATIONS.get_ptr(key).is_some()
        || take_share(
            steering,
            &steering.translations,
            TRANSLATION_PERIOD_BITS,
            client,
        );
    if has_room {
        TRANSLATIONS.insert(key, translation, 0).ok()
    } else {
        EXCESS_TRANSLATIONS.insert(key, translation, 0).ok()
    }
}

#[inline(always)]
pub fn remove_translation(key: &TranslationKey) {
    remove(&TRANSLATIONS, key);
    remove(&EXCESS_TRANSLATIONS, key);
}

#[inline(always)]
pub fn remove_connection(key: &ConnectionKey) {
    remove(&CONNECTIONS, key);
    remove(&EXCESS_CONNECTIONS, key);
}

#[inline(always)]
fn remove<K, V>(table: &LruHashMap<K, V>, key: &K) {
    // Unlike a removal, a look-up takes no lock, and there is hardly ever anything to remove.
    if table.get_ptr(key).is_some() {
        let _ = table.remove(key);
    }
}

/// Counts one entry against the client's share. Returns false if that is used up.
#[inline(always)]
fn take_share(
    steering: &SharedSteering,
    tally: &SharedTally,
    period_bits: u32,
    client: ClientIndex,
) -> bool {
    let period = (now_ns() >> period_bits) as u32;
    let is_within = tally.is_within_share(client, period, steering.flows_per_period.load(Relaxed));
    if is_within {
        tally.add(client, period);
    }
    is_within
}
