//! Removing everything that any instance, of any layout, has left on the node.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use dnsebpf_common::Address;

use super::netlink::{LOOPBACK_INDEX, Netlink};
use super::pins::{self, LINKS, OWNER};
use super::{pinned_link, topology};

/// Whether a daemon runs. If one does, uninstalling is useless, since it would put its hooks back.
pub fn is_running(pin_dir: &Path) -> bool {
    !pins::live_instances(pin_dir).is_empty()
}

/// Returns a description of each thing that was removed.
pub fn uninstall(pin_dir: &Path) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    let mut netlink = Netlink::open()?;

    // Ingress hooks go first, so that translated queries in flight still get their replies.
    let links = fs::read_dir(pin_dir.join(LINKS))
        .into_iter()
        .flatten()
        .flatten();
    let mut links: Vec<_> = links.map(|entry| entry.path()).collect();
    links.sort_by_key(|pin| pin.to_string_lossy().ends_with("egress"));
    let hooks = links.iter().filter(|pin| pinned_link::remove(pin)).count();
    if hooks > 0 {
        removed.push(format!("{hooks} pinned hooks"));
    }

    for link in netlink.links()? {
        if topology::is_own(&link) {
            // Its addresses and routes go with it, and so does its peer.
            match netlink.remove_link(link.index) {
                Ok(()) => removed.push(format!("the interface {}", link.name)),
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => {
                    return Err(error).with_context(|| {
                        format!("cannot remove {}; it takes CAP_NET_ADMIN", link.name)
                    });
                }
            }
        } else if netlink
            .remove_filters(link.index)
            .with_context(|| format!("cannot unhook {}; it takes CAP_NET_ADMIN", link.name))?
        {
            removed.push(format!("the filters on {}", link.name));
        }
    }

    let source = IpAddr::from(Address::front(true));
    if (netlink.remove_address(LOOPBACK_INDEX, source))
        .with_context(|| format!("cannot remove {source}; it takes CAP_NET_ADMIN"))?
    {
        removed.push(format!("the address {source}"));
    }

    // The directory may be the root of a bpffs that others use, so only our own names are removed.
    for (directory, _) in pins::instances(pin_dir) {
        fs::remove_dir_all(&directory)
            .with_context(|| format!("cannot remove {}", directory.display()))?;
        removed.push(format!("the maps in {}", directory.display()));
    }
    let _ = fs::remove_file(pin_dir.join(OWNER));
    if fs::remove_dir(pin_dir.join(LINKS)).is_ok() {
        let _ = fs::remove_dir(pin_dir);
    }
    Ok(removed)
}
