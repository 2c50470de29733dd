//! Making netkit devices and attaching to them, which neither Debian 12's `ip` nor aya can.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use socket2::{Domain, Socket, Type};

use crate::bpf::{bpf, count_programs};
use crate::namespace::Namespace;

const IFLA_NETKIT_PEER_INFO: u16 = 1;
const IFLA_NETKIT_PEER_POLICY: u16 = 4;
const IFLA_NETKIT_MODE: u16 = 5;
const NETKIT_DROP: u32 = 2;
const LINK_HEADER: [u8; 16] = [0; 16];

#[derive(Clone, Copy, Debug)]
pub struct Netkit {
    /// In L3 mode there is no ARP, and both MACs are zero.
    pub is_l3: bool,
    /// Whether what the pod sends is dropped while its end has no program, as under Cilium.
    pub drops_by_default: bool,
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

impl Netkit {
    /// Makes the primary end `name` in `host`, and its peer `eth0` in `pod`.
    pub(crate) fn create(self, host: &Namespace, name: &str, pod: &Namespace) {
        let namespace = File::open(pod.netns_path()).expect("open the namespace");
        let peer = [
            LINK_HEADER.to_vec(),
            attribute(libc::IFLA_IFNAME, b"eth0\0"),
            attribute(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes()),
        ];
        let policy = if self.drops_by_default {
            NETKIT_DROP
        } else {
            0
        };
        let data = [
            attribute(IFLA_NETKIT_MODE, &u32::from(self.is_l3).to_ne_bytes()),
            attribute(IFLA_NETKIT_PEER_POLICY, &policy.to_ne_bytes()),
            attribute(IFLA_NETKIT_PEER_INFO, &peer.concat()),
        ];
        let info = [
            attribute(libc::IFLA_INFO_KIND, b"netkit"),
            attribute(libc::IFLA_INFO_DATA, &data.concat()),
        ];
        let link = [
            LINK_HEADER.to_vec(),
            attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes()),
            attribute(libc::IFLA_LINKINFO, &info.concat()),
        ];
        host.run(|| add_link(&link.concat()))
            .expect("netkit needs Linux 6.7 with CONFIG_NETKIT: use `cargo xtask test vm`");
    }
}

fn add_link(payload: &[u8]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let request = [
        &(16 + payload.len() as u32).to_ne_bytes()[..],
        &libc::RTM_NEWLINK.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        payload,
    ];
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, None)?;
    socket.send(&request.concat())?;
    let mut reply = [0; 20];
    socket.read_exact(&mut reply)?;
    match i32::from_ne_bytes(reply[16..].try_into().expect("four bytes")) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}

impl Namespace {
    /// Attaches a program last on one end of a netkit device, until the result is dropped.
    #[allow(unsafe_code)]
    pub(crate) fn append_to_netkit(
        &self,
        interface: &str,
        end: bpf_attach_type,
        program: BorrowedFd,
    ) -> OwnedFd {
        let mut attributes = [0; 16];
        attributes[..3].copy_from_slice(&[
            program.as_raw_fd() as u32,
            self.ifindex(interface),
            end as u32,
        ]);
        let link = self.run(|| bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes));
        // SAFETY: the descriptor is new, so nothing else owns it.
        unsafe { OwnedFd::from_raw_fd(link) }
    }

    /// Counts the programs on the pod's end of a netkit device, and those on the host's.
    pub fn netkit_programs(&self, interface: &str) -> [u32; 2] {
        let ends = [
            bpf_attach_type::BPF_NETKIT_PEER,
            bpf_attach_type::BPF_NETKIT_PRIMARY,
        ];
        let ifindex = self.ifindex(interface);
        self.run(|| ends.map(|end| count_programs(ifindex, end)))
    }
}
