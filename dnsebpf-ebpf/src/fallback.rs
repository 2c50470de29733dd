//! Translating queries to the fallback, and its replies back.

use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Address, Exchange, Packet, Piece, Translation, TranslationKey};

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

/// For a new flow that is not translated: an earlier one's entry would change its replies.
#[inline(always)]
pub fn forget(exchange: &Exchange) {
    let packet = &exchange.packet;
    if packet.starts_flow() {
        remove(&TranslationKey::new(
            packet,
            exchange.ifindex,
            packet.source,
            packet.source_port,
        ));
    }
}

#[inline(always)]
fn remove(key: &TranslationKey) {
    // Looking takes no lock, and there is hardly ever anything to remove.
    if TRANSLATIONS.get_ptr(key).is_some() {
        let _ = TRANSLATIONS.remove(key);
    }
}

/// The translation that this packet, on its way out of `ifindex`, is a reply to.
#[inline(always)]
pub fn find(packet: &Packet, ifindex: u32, port: u32) -> Option<&'static Translation> {
    let lookup = |key: &TranslationKey| {
        let translation = maps::value(TRANSLATIONS.get_ptr_mut(key))?;
        (translation.fallback == packet.source).then_some(&*translation)
    };
    let fragments = TranslationKey::of_fragments(packet, ifindex);
    if packet.is(Piece::Later) {
        return lookup(&fragments);
    }
    let mut found = None;
    if u32::from(packet.source_port) == port {
        found = lookup(&TranslationKey::new(
            packet,
            ifindex,
            packet.destination,
            packet.destination_port,
        ));
    }
    if packet.is(Piece::First) {
        match found {
            Some(translation) => TRANSLATIONS.insert(fragments, translation, 0).ok()?,
            None => remove(&fragments),
        }
    }
    found
}
