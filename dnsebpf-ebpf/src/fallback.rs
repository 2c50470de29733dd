//! Address translation for the fallback, which is the resolver that gets queries while no daemon
//! serves. A query is readdressed to it, and its reply is made to come from the address that was
//! asked.

use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Address, Packet, Piece, Transaction, Translation, TranslationKey};

use crate::maps::{self, TRANSLATIONS};
use crate::skb::{self, End};

/// Readdresses a query to `fallback`. Its reply will be sent to `reply_to`, out of `ifindex`.
#[inline(always)]
pub fn translate(
    context: &TcContext,
    packet: &Packet,
    ifindex: u32,
    reply_to: Address,
    fallback: Address,
) -> Option<()> {
    if !packet.is(Piece::Later) {
        let key = TranslationKey::new(packet, ifindex, reply_to, packet.source_port);
        let translation = Translation {
            client: packet.source,
            asked: packet.destination,
            fallback,
        };
        TRANSLATIONS.insert(key, translation, 0).ok()?;
    }
    skb::readdress(context, packet, End::Destination, fallback)
}

/// Call this for a packet that is not translated. If it starts a flow, this removes any translation
/// that an earlier flow with the same key has left, which would otherwise change its replies.
#[inline(always)]
pub fn forget(transaction: &Transaction) {
    let packet = &transaction.packet;
    if packet.starts_flow() {
        remove(&TranslationKey::new(
            packet,
            transaction.ifindex,
            packet.source,
            packet.source_port,
        ));
    }
}

#[inline(always)]
fn remove(key: &TranslationKey) {
    // Unlike a removal, a look-up takes no lock, and there is hardly ever anything to remove.
    if TRANSLATIONS.get_ptr(key).is_some() {
        let _ = TRANSLATIONS.remove(key);
    }
}

/// Returns the translation of the query that this packet, on its way out of `ifindex`, replies to.
#[inline(always)]
pub fn find(packet: &Packet, ifindex: u32, port: u32) -> Option<Translation> {
    let lookup = |key: &TranslationKey| {
        maps::translation(key).filter(|translation| translation.fallback == packet.source)
    };
    let fragments = TranslationKey::of_fragments(packet, ifindex);
    if packet.is(Piece::Later) {
        return lookup(&fragments);
    }
    if u32::from(packet.source_port) == port {
        let key = TranslationKey::new(packet, ifindex, packet.destination, packet.destination_port);
        if let Some(translation) = lookup(&key) {
            // The later fragments have no ports, so they need an entry of their own.
            if packet.is(Piece::First) {
                TRANSLATIONS.insert(fragments, translation, 0).ok()?;
            }
            return Some(translation);
        }
    }
    if packet.is(Piece::First) {
        remove(&fragments);
    }
    None
}
