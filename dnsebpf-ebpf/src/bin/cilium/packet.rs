//! Reading and readdressing TCP and UDP packets, without the product's parser.

use aya_ebpf::bindings::{BPF_F_MARK_MANGLED_0, BPF_F_PSEUDO_HDR, BPF_F_RECOMPUTE_CSUM};
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::TcContext;
use dnsebpf_common::{Address, checksum, protocol};

/// The ports of each fragmented datagram, by its addresses and ID.
#[map]
static FRAGMENTS: LruHashMap<Flow, [u16; 2]> = LruHashMap::with_max_entries(1024, 0);

pub const SOURCE: usize = 0;
pub const DESTINATION: usize = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Flow {
    pub addresses: [Address; 2],
    pub ports: [u16; 2],
    pub protocol: u32,
}

impl Flow {
    #[inline(always)]
    pub fn reversed(&self) -> Self {
        Self {
            addresses: [self.addresses[DESTINATION], self.addresses[SOURCE]],
            ports: [self.ports[DESTINATION], self.ports[SOURCE]],
            protocol: self.protocol,
        }
    }
}

pub struct Packet {
    pub flow: Flow,
    /// Zero in a later fragment.
    transport_at: usize,
}

impl Packet {
    /// Returns `None` unless it is TCP or UDP.
    #[inline(always)]
    pub fn read(context: &TcContext) -> Option<Self> {
        let word = |at| context.load::<u16>(at).ok().map(u16::from_be);
        let byte = |at| context.load::<u8>(at).ok();
        let (addresses, protocol, transport_at, id, offset, has_more) = match word(12)? {
            0x0800 => {
                let source = Address::v4(context.load(26).ok()?);
                let addresses = [source, Address::v4(context.load(30).ok()?)];
                let bits = word(20)?;
                let (offset, has_more) = (bits & 0x1fff, bits & 0x2000 != 0);
                (addresses, byte(23)?, 34, word(18)?, offset, has_more)
            }
            0x86dd => {
                let addresses = [context.load(22).ok()?, context.load(38).ok()?];
                if byte(20)? == protocol::FRAGMENT {
                    let (id, bits) = (word(58)? ^ word(60)?, word(56)?);
                    (addresses, byte(54)?, 62, id, bits >> 3, bits & 1 != 0)
                } else {
                    (addresses, byte(20)?, 54, 0, 0, false)
                }
            }
            _ => return None,
        };
        if !matches!(protocol, protocol::UDP | protocol::TCP) {
            return None;
        }
        let mut flow = Flow {
            addresses,
            ports: [id, 0],
            protocol: protocol.into(),
        };
        if offset != 0 {
            // SAFETY: the value is copied at once.
            flow.ports = *unsafe { FRAGMENTS.get(&flow) }?;
            let transport_at = 0;
            return Some(Self { flow, transport_at });
        }
        let ports = [word(transport_at)?, word(transport_at + 2)?];
        if has_more {
            FRAGMENTS.insert(&flow, ports, 0).ok()?;
        }
        flow.ports = ports;
        Some(Self { flow, transport_at })
    }

    #[inline(always)]
    pub fn readdress(&mut self, context: &TcContext, end: usize, new: Address) -> Option<()> {
        let difference = checksum::difference(self.flow.addresses[end], new).into();
        self.flow.addresses[end] = new;
        if self.transport_at != 0 {
            let (at, flags) = if self.flow.protocol == protocol::UDP.into() {
                (6, BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0)
            } else {
                (16, BPF_F_PSEUDO_HDR)
            };
            context
                .l4_csum_replace(self.transport_at + at, 0, difference, flags.into())
                .ok()?;
        }
        if new.is_ipv6() {
            let flags = BPF_F_RECOMPUTE_CSUM.into();
            context.store(22 + 16 * end, &new, flags).ok()
        } else {
            context.l3_csum_replace(24, 0, difference, 0).ok()?;
            context.store(26 + 4 * end, &new.last_octets(), 0).ok()
        }
    }
}
