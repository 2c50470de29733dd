//! systemd-resolved: what its files show, and its D-Bus interface.
//!
//! It takes the resolvers of any `/etc/resolv.conf` that is not its own, keeps them when its own
//! returns, and lists them in the file that kubelet and k3s read. So on its hosts that file is never
//! edited. The cache becomes the DNS server of our own device instead, for the cluster domain alone.
//! Such a server is in none of its files, and goes when the device does.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};

use super::dbus::{Connection, Decoder, Encoder, Method};
use super::file::{Entry, HostFile};
use super::text::{self, Additions};
use crate::dataplane::front_addresses;

/// Lists the resolvers that it uses. It outlasts a restart, but not a reboot.
const UPLINK_FILE: &str = "/run/systemd/resolve/resolv.conf";
/// Lists only the stub. A pod cannot see it.
const STATIC_STUB_FILE: &str = "lib/systemd/resolv.conf";
const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const SERVICE: &str = "org.freedesktop.resolve1";
const LINK_INTERFACE: &str = "org.freedesktop.resolve1.Link";
/// The bit of `ScopesMask` that says that a link's DNS servers are in use.
const UNICAST_DNS: u64 = 1;

/// Whether it has run since boot. It may only be restarting, so a stopped one counts.
pub fn has_run(host: &HostFile) -> bool {
    uplink_file(host).path.exists()
}

pub fn uplink_file(host: &HostFile) -> HostFile {
    host.sibling(UPLINK_FILE)
}

pub fn lists(host: &HostFile, server: IpAddr) -> bool {
    text::nameservers(&uplink_file(host).read()).any(|listed| listed == server)
}

/// Whether libc would ask the stub first, if `entry` were the host's file.
pub fn is_asked_first(host: &HostFile, entry: &Entry) -> bool {
    if matches!(entry, Entry::Symlink(target) if target.ends_with(STATIC_STUB_FILE)) {
        return true;
    }
    let content = host.content(entry).unwrap_or_default();
    text::nameservers(&content)
        .next()
        .is_some_and(text::is_stub)
}

/// Our device, as one of systemd-resolved's links.
pub struct Link {
    bus: Connection,
    /// Its D-Bus object.
    path: String,
}

impl Link {
    pub fn open(host: &HostFile) -> Result<Self> {
        let index = front_addresses::index()?;
        let mut bus = Connection::open(&host.sibling(SYSTEM_BUS).path)?;
        let get_link = Method {
            destination: SERVICE,
            path: "/org/freedesktop/resolve1",
            interface: "org.freedesktop.resolve1.Manager",
            member: "GetLink",
            signature: "i",
        };
        let mut arguments = Encoder::default();
        arguments.number(index);
        let reply = bus.call(&get_link, arguments)?;
        let path = Decoder::new(&reply)
            .string()
            .context("GetLink gave no path")?;
        Ok(Self {
            path: path.to_owned(),
            bus,
        })
    }

    /// Has the cluster domain's queries sent to the cache, and no others.
    pub fn route_to_cache(&mut self, additions: &Additions) -> Result<()> {
        // The server comes last. While the link is a default route, it would be in the uplink file.
        self.call("SetDefaultRoute", "b", |flag| flag.number(false.into()))?;
        for feature in ["SetDNSSEC", "SetDNSOverTLS"] {
            self.call(feature, "s", |mode| mode.string("no"))?;
        }
        self.call("SetDomains", "a(sb)", |arguments| {
            arguments.structs(|domains| {
                let mut add = |domain: &str, is_route_only: bool| {
                    let domain = domains.start_struct().string(domain);
                    domain.number(is_route_only.into());
                };
                additions.search.iter().for_each(|name| add(name, false));
                if !additions.search.contains(&additions.cluster_domain) {
                    add(&additions.cluster_domain, true);
                }
            })
        })?;
        let (family, address) = match additions.cache {
            IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
            IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
        };
        self.call("SetDNS", "a(iay)", |arguments| {
            arguments.structs(|servers| {
                servers.start_struct().number(family as u32).bytes(&address);
            })
        })?;
        let scopes = self.read_properties("Get", &[LINK_INTERFACE, "ScopesMask"])?;
        let scopes = Decoder::new(&scopes).u64_variant().unwrap_or_default();
        if scopes & UNICAST_DNS == 0 {
            self.revert()?;
            bail!("it will not use our device");
        }
        Ok(())
    }

    /// The link's settings, in a form that is only good for noticing a change.
    pub fn settings(&mut self) -> Result<Vec<u8>> {
        self.read_properties("GetAll", &[LINK_INTERFACE])
    }

    /// Drops the link's settings. systemd-resolved then also reads `/etc/resolv.conf` again, unless
    /// that is its own, and rewrites its files.
    pub fn revert(&mut self) -> Result<()> {
        self.call("Revert", "", |none| none)
    }

    fn call(
        &mut self,
        member: &str,
        signature: &str,
        encode: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) -> Result<()> {
        let mut arguments = Encoder::default();
        encode(&mut arguments);
        self.call_on(LINK_INTERFACE, member, signature, arguments)
            .map(drop)
    }

    fn read_properties(&mut self, member: &str, names: &[&str]) -> Result<Vec<u8>> {
        let mut arguments = Encoder::default();
        for name in names {
            arguments.string(name);
        }
        let (interface, signature) = ("org.freedesktop.DBus.Properties", "s".repeat(names.len()));
        self.call_on(interface, member, &signature, arguments)
    }

    fn call_on(
        &mut self,
        interface: &str,
        member: &str,
        signature: &str,
        arguments: Encoder,
    ) -> Result<Vec<u8>> {
        let method = Method {
            destination: SERVICE,
            path: &self.path,
            interface,
            member,
            signature,
        };
        self.bus.call(&method, arguments)
    }
}

/// Makes systemd-resolved forget `cache`, and whatever else it has taken from a managed file.
/// `original` must be back in that file's place.
///
/// It drops those resolvers only on reading another file that is not its own. So if the original is
/// a link, or missing, it is shown for a moment a file that lists nothing but its stub.
pub fn forget(file: &HostFile, original: &Entry, cache: IpAddr) -> Result<()> {
    let mut link = Link::open(file)?;
    link.revert()?;
    if !lists(file, cache) || matches!(original, Entry::File(_)) {
        return Ok(());
    }
    let stub_only = text::stub_only(&file.content(original)?);
    file.put(&Entry::File(stub_only))?;
    let reverted = link.revert();
    file.put(original)?;
    reverted
}
