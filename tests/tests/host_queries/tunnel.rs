//! A tunnel between the node and the outside. Like IPIP and WireGuard, it has no Ethernet header.

use std::fs::File;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::thread;

use dnsebpf_tests::*;

const NAME: &str = "tun0";

pub struct Tunnel {
    ends: [Namespace; 2],
    /// The outside's addresses.
    pub far_ips: [IpAddr; 2],
}

impl Tunnel {
    pub fn new(node: &Node) -> Self {
        let ends = [Namespace::clone(node), node.outside().clone()];
        let devices = ends.each_ref().map(|end| end.run(create_device));
        for (index, end) in ends.iter().enumerate() {
            let files = [index, 1 - index].map(|at| devices[at].try_clone().unwrap());
            thread::spawn(move || relay(files));
            let host = index + 1;
            end.ip(&format!(
                "address add 10.245.0.{host}/24 dev {NAME}
                 address add fd00:10:245::{host}/64 dev {NAME} nodad
                 link set {NAME} up"
            ));
        }
        node.nft(&format!(
            "table inet tunnel {{
                chain postrouting {{ type nat hook postrouting priority 100; oifname {NAME} masquerade; }}
            }}"
        ));
        let far_ips = ["10.245.0.2", "fd00:10:245::2"].map(ip);
        Self { ends, far_ips }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        for end in &self.ends {
            end.ip(&format!("link delete {NAME}"));
        }
    }
}

/// This ends when the device is deleted.
fn relay([mut from, mut to]: [File; 2]) {
    let mut packet = [0; 2048];
    while let Ok(len) = from.read(&mut packet) {
        let _ = to.write(&packet[..len]);
    }
}

#[allow(unsafe_code)]
fn create_device() -> File {
    let mut options = File::options();
    let device = options.read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..NAME.len()].copy_from_slice(NAME.as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the request is an `ifreq`, and outlives the call.
    let failed = unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    assert_eq!(failed, 0, "{}", std::io::Error::last_os_error());
    device
}
