//! Pods' netkit devices: attaching to them, which aya cannot, and keeping their default drop.
//!
//! Cilium makes the pod's end drop what it transmits while it has no program. Such a device is hooked
//! only once the CNI's program is there, and with a guard behind that. If the CNI's program goes, the
//! guard drops in the device's place, with or without a daemon.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::bpf_syscall::{bpf, bpf_for_descriptor};
use super::netlink::{Link, Netkit, Netlink};
use super::slots::InterfaceTable;

pub const KIND: &str = "netkit";
/// No event tells us when a program comes or goes.
const WAITING_POLL_INTERVAL: Duration = Duration::from_millis(100);
const HOOKED_POLL_INTERVAL: Duration = Duration::from_secs(1);

const BPF_PROG_QUERY: libc::c_int = 16;
const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_NETKIT_PRIMARY: u32 = 54;
const BPF_NETKIT_PEER: u32 = 55;
const BPF_F_BEFORE: u32 = 1 << 3;
const BPF_F_AFTER: u32 = 1 << 4;
/// The kernel's limit for one hook.
const MAX_PROGRAMS: usize = 64;

/// An end of the device, and a place in its chain. An end's programs run on what it transmits.
#[derive(Clone, Copy)]
pub enum Place {
    HostFirst,
    PodFirst,
    PodLast,
}

/// Attaches to the device whose host's end is `ifindex`. Returns the link.
pub fn attach(ifindex: u32, place: Place, program: BorrowedFd) -> io::Result<OwnedFd> {
    let (end, order) = match place {
        Place::HostFirst => (BPF_NETKIT_PRIMARY, BPF_F_BEFORE),
        Place::PodFirst => (BPF_NETKIT_PEER, BPF_F_BEFORE),
        Place::PodLast => (BPF_NETKIT_PEER, BPF_F_AFTER),
    };
    let mut attributes = [program.as_raw_fd() as u32, ifindex, end, order];
    // SAFETY: the command takes no pointer, writes nothing, and returns a new descriptor.
    unsafe { bpf_for_descriptor(BPF_LINK_CREATE, &mut attributes) }
}

/// `bpf_attr` for `BPF_PROG_QUERY`.
#[repr(C)]
#[derive(Default)]
struct Query {
    ifindex: u32,
    attach_type: u32,
    flags: [u32; 2],
    program_ids: u64,
    count: u32,
    padding: u32,
    program_flags: u64,
    link_ids: u64,
    link_flags: u64,
    revision: u64,
}

/// Returns the ID of each program's link on the pod's end, in order. It is zero where there is no link.
fn links_on_pods_end(ifindex: u32) -> io::Result<Vec<u32>> {
    let (mut programs, mut links) = ([0u32; MAX_PROGRAMS], [0u32; MAX_PROGRAMS]);
    let mut query = Query {
        ifindex,
        attach_type: BPF_NETKIT_PEER,
        program_ids: programs.as_mut_ptr().expose_provenance() as u64,
        count: MAX_PROGRAMS as u32,
        link_ids: links.as_mut_ptr().expose_provenance() as u64,
        ..Query::default()
    };
    // SAFETY: `Query` has every field that the command writes, and both arrays have room for `count`.
    unsafe { bpf(BPF_PROG_QUERY, &mut query) }?;
    Ok(links.into_iter().take(query.count as usize).collect())
}

/// The IDs of our links on the pod's end.
#[derive(Clone, Copy)]
pub struct OwnLinks {
    pub from_pod: Option<u32>,
    pub guard: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It must not be hooked, for this reason.
    Unfit(&'static str),
    /// It passes by default, and needs no guard.
    Open,
    /// It drops by default, and the CNI's program is ahead of any guard.
    Managed,
    /// The CNI's program has come back, behind the guard.
    Overtaken,
    /// The CNI's program has gone. The hooks stay, since they cannot all be removed at once.
    Abandoned,
}

const WAITING: Standing = Standing::Unfit("it drops by default, and its CNI has no program on it");
const INDISTINCT: &str = "it drops by default, and its CNI passes packets without a verdict";

impl Standing {
    fn of_dropping_device(chain: &[u32], own: OwnLinks) -> Self {
        let is_foreign = |&id: &u32| ![own.from_pod, own.guard].contains(&Some(id));
        let guard_at = chain.iter().position(|&id| Some(id) == own.guard);
        match (chain.iter().position(is_foreign), guard_at) {
            (None, None) => WAITING,
            (None, Some(_)) => Self::Abandoned,
            (Some(cni_at), Some(guard_at)) if guard_at < cni_at => Self::Overtaken,
            (Some(_), _) => Self::Managed,
        }
    }

    pub fn poll_interval(self) -> Option<Duration> {
        match self {
            WAITING => Some(WAITING_POLL_INTERVAL),
            Self::Unfit(_) | Self::Open => None,
            Self::Managed | Self::Overtaken | Self::Abandoned => Some(HOOKED_POLL_INTERVAL),
        }
    }
}

#[derive(Default)]
pub struct Netkits(HashMap<u32, Device>);

#[derive(Default)]
struct Device {
    /// These are kept until the kernel announces a change to the device.
    settings: Option<Netkit>,
    /// How many packets the guard had dropped at the last review, if the CNI's program was ahead of it.
    unclaimed: Option<u64>,
    /// The guard cannot tell the packets that this CNI passes from those that no CNI has seen.
    is_indistinct: bool,
}

impl Netkits {
    pub fn forget_settings(&mut self, ifindex: u32) {
        if let Some(device) = self.0.get_mut(&ifindex) {
            device.settings = None;
        }
    }

    /// Returns the standing of each netkit device among `links`.
    pub fn review(
        &mut self,
        netlink: &mut Netlink,
        links: &BTreeMap<u32, Link>,
        table: &InterfaceTable,
        own_links: impl Fn(u32) -> OwnLinks,
    ) -> HashMap<u32, Standing> {
        self.0.retain(|index, _| links.contains_key(index));
        let mut standing = |link: &Link| {
            let index = link.index;
            let device = self.0.entry(index).or_default();
            device.settings = device.settings.or_else(|| netlink.netkit(index).ok()?);
            let Some(netkit) = device.settings else {
                return Standing::Unfit("its netkit settings cannot be read");
            };
            if !netkit.is_primary {
                Standing::Unfit("only its other end takes programs")
            } else if netkit.drops {
                Standing::Unfit("its host's end drops by default")
            } else if netkit.peer_drops {
                // The count is read first, so that it has no drop from after the CNI's program went.
                let unclaimed = table.unclaimed(index);
                let chain = links_on_pods_end(index).unwrap_or_default();
                let standing = Standing::of_dropping_device(&chain, own_links(index));
                device.check_guard(&link.name, standing, unclaimed)
            } else {
                Standing::Open
            }
        };
        let netkits = links.values().filter(|link| link.kind == KIND);
        (netkits.map(|link| (link.index, standing(link)))).collect()
    }
}

impl Device {
    /// Gives the device up for good once the guard has dropped a packet that the CNI had passed.
    fn check_guard(&mut self, name: &str, standing: Standing, unclaimed: u64) -> Standing {
        let is_managed = standing == Standing::Managed;
        if is_managed && self.unclaimed.is_some_and(|before| unclaimed > before) {
            tracing::warn!("unhooking {name}: {INDISTINCT}");
            self.is_indistinct = true;
        }
        self.unclaimed = is_managed.then_some(unclaimed);
        if self.is_indistinct {
            Standing::Unfit(INDISTINCT)
        } else {
            standing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropping_device_is_judged_by_where_the_first_foreign_program_is() {
        let own = OwnLinks {
            from_pod: Some(1),
            guard: Some(2),
        };
        for (chain, standing) in [
            (&[][..], WAITING),
            (&[1], WAITING),
            (&[9], Standing::Managed),
            (&[1, 0, 2], Standing::Managed),
            (&[1, 9, 2, 8], Standing::Managed),
            (&[1, 2], Standing::Abandoned),
            (&[1, 2, 9], Standing::Overtaken),
        ] {
            assert_eq!(Standing::of_dropping_device(chain, own), standing);
        }
    }
}
