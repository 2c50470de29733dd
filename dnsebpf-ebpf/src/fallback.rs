//! Address translation for the fallback, which is the resolver that gets the queries that no daemon
//! can take. A query is readdressed to it, and its reply is made to come from the address that was
//! asked.

use aya_ebpf::programs::TcContext;
use dnsebpf_common::shared::{self, ClientIndex};
use dnsebpf_common::{Address, Packet, Piece, Transaction, Translation, TranslationKey, Workspace};

use crate::skb::{self, End};
use crate::{endpoints, flows, maps, observe};

/// Readdresses a query to `fallback`. Its reply will be sent to `reply_to`, out of `ifindex`.
#[inline(always)]
pub fn translate(
    context: &TcContext,
    packet: &Packet,
    client: ClientIndex,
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
        flows::record_translation(client, &key, &translation)?;
    }
    skb::readdress(context, packet, End::Destination, fallback)?;
    let asked = packet.destination_port;
    let port = endpoints::port_of(&fallback, asked.into());
    skb::change_port(context, packet, End::Destination, asked, port)
}

/// Makes the fallback's reply come from the address that was asked, and from the steered `port`.
#[inline(always)]
pub fn restore_source(
    context: &TcContext,
    packet: &Packet,
    translation: &Translation,
    port: u32,
) -> Option<()> {
    skb::readdress(context, packet, End::Source, translation.asked)?;
    skb::change_port(
        context,
        packet,
        End::Source,
        packet.source_port,
        port as u16,
    )
}

/// Call this for a packet that is not translated. If it starts a flow, this removes any translation
/// that an earlier flow with the same key has left, which would otherwise change its replies.
#[inline(always)]
pub fn forget(transaction: &Transaction) {
    let packet = &transaction.packet;
    if packet.starts_flow() {
        flows::remove_translation(&TranslationKey::new(
            packet,
            transaction.ifindex,
            packet.source,
            packet.source_port,
        ));
    }
}

/// Returns the translation of the query that this packet, on its way out of `ifindex`, replies to.
#[inline(always)]
pub fn find(packet: &Packet, ifindex: u32, port: u32) -> Option<Translation> {
    // A CNI that translates Services behind us has not yet given the reply its Service's address.
    let is_from_endpoint = maps::endpoint_index(&packet.source).is_some();
    let lookup = |key: &TranslationKey| {
        maps::translation(key).filter(|it| is_from_endpoint || it.fallback == packet.source)
    };
    let fragments = TranslationKey::of_fragments(packet, ifindex);
    if packet.is(Piece::Later) {
        return lookup(&fragments);
    }
    if u32::from(packet.source_port) == port || endpoints::is_source_of(packet) {
        let key = TranslationKey::new(packet, ifindex, packet.destination, packet.destination_port);
        if let Some(translation) = lookup(&key) {
            // The later fragments have no ports, so they need an entry of their own.
            if packet.is(Piece::First) {
                let client = ClientIndex::of_unhooked(ifindex, translation.client);
                flows::record_translation(client, &fragments, &translation)?;
            }
            return Some(translation);
        }
    }
    if packet.is(Piece::First) {
        flows::remove_translation(&fragments);
    }
    None
}

/// Call this for a packet from the fallback. The counts tell the daemon whether the fallback works.
#[inline(always)]
pub fn note_reply(workspace: &Workspace) {
    observe::report(workspace);
    if workspace.is_reply()
        && let Some(steering) = maps::steering()
    {
        shared::add(&steering.fallback_answers, workspace.is_answer().into());
        shared::add(&steering.fallback_replies, 1);
    }
}
