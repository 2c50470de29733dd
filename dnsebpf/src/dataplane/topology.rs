//! Telling pods' interfaces from uplinks. Names, addresses and kinds are not enough: in kind and
//! k3d the node's own uplink is a veth.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use anyhow::{Result, bail};
use aya::programs::XdpMode;
use glob::Pattern;

use super::netlink::{Link, Netlink};
use super::settings::Options;
use super::{front, namespace, netkit};

const OPEN_VSWITCH: &str = "openvswitch";

/// The node's interfaces, as the kernel last reported them.
#[derive(Default)]
pub struct Topology {
    pub links: BTreeMap<u32, Link>,
    /// The interfaces that have ever carried a default route. An uplink may lose its route while a
    /// DHCP lease is renewed, and must not be taken for a pod's then.
    pub default_routes: HashSet<u32>,
    /// The pods' interfaces on which a hook would get in their CNI's way, each with the reason.
    pub obstacles: HashMap<u32, &'static str>,
}

/// What is done with an interface. The strings tell the operator why it is not hooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// It is one of our own devices.
    Own,
    /// It is a pod's veth or netkit device, and is hooked.
    Pod,
    /// It is not a pod's veth, but the operator asked for it to be hooked at tc.
    Shared,
    /// It is not hooked, but what the host forwards from it to a local address is answered.
    Unhooked(&'static str),
    /// Nothing from it is answered.
    Uplink(&'static str),
}

/// The operator's choice of interfaces to hook.
pub struct Selection {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    xdp: Vec<(String, XdpMode)>,
}

impl Selection {
    pub fn new(options: &Options) -> Result<Self> {
        let xdp = options.xdp.iter().map(|given| match given.split_once(':') {
            None => Ok((given.clone(), XdpMode::Default)),
            Some((name, "native")) => Ok((name.to_owned(), XdpMode::Driver)),
            Some((name, "generic")) => Ok((name.to_owned(), XdpMode::Skb)),
            Some((_, mode)) => {
                bail!("--xdp {given}: the mode is `native` or `generic`, not `{mode}`")
            }
        });
        Ok(Self {
            include: options.include.clone(),
            exclude: options.exclude.clone(),
            xdp: xdp.collect::<Result<_>>()?,
        })
    }

    pub fn xdp_interfaces(&self) -> impl Iterator<Item = &str> {
        self.xdp.iter().map(|(name, _)| name.as_str())
    }

    pub fn xdp_mode(&self, link: &Link) -> Option<XdpMode> {
        self.xdp
            .iter()
            .find(|(name, _)| *name == link.name)
            .map(|&(_, mode)| mode)
    }

    /// Whether the host's own packets may leave by it, and it may be hooked for them. The host routes
    /// to a bridge, a bond or a switch, and not to their ports.
    pub fn is_exit(&self, link: &Link, treatment: Treatment) -> bool {
        let can_carry_queries = match link.kind.as_str() {
            "dummy" | "ifb" => false,
            // A pod that must not be hooked is not hooked for the host either.
            "veth" => !matches!(treatment, Treatment::Own | Treatment::Unhooked(_)),
            netkit::KIND => treatment == Treatment::Pod,
            // These have no link header when they are not Ethernet.
            "ipip" | "ip6tnl" | "sit" | "tun" | "wireguard" => true,
            _ => link.is_ethernet,
        };
        let is_excluded = (self.exclude.iter()).any(|pattern| pattern.matches(&link.name));
        can_carry_queries && link.is_up && link.controller.is_none() && !is_excluded
    }

    pub fn treatment(&self, topology: &Topology, link: &Link) -> Treatment {
        if is_own(link) {
            return Treatment::Own;
        }
        let matches =
            |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&link.name));
        let by_default = topology.treatment(link);
        if matches(&self.exclude) {
            return if by_default == Treatment::Pod {
                Treatment::Unhooked("excluded")
            } else {
                by_default
            };
        }
        let is_named = matches(&self.include) || self.xdp_mode(link).is_some();
        // A named netkit device stays at tc, as in earlier releases. After a rollback they would put
        // their program into whichever link they found.
        let is_pods_veth = link.kind == "veth"
            && (by_default == Treatment::Pod || topology.obstacles.contains_key(&link.index));
        if is_named && link.is_ethernet && !is_pods_veth {
            Treatment::Shared
        } else {
            by_default
        }
    }
}

pub fn is_own(link: &Link) -> bool {
    let is_named_so = [front::NAME, front::PEER_NAME].contains(&link.name.as_str())
        || link.name.starts_with(namespace::LINK_PREFIX);
    is_named_so && link.kind == "veth"
}

impl Topology {
    /// Call this when `links` are up to date.
    pub fn read_default_routes(&mut self, netlink: &mut Netlink) -> io::Result<()> {
        self.default_routes.extend(netlink.default_routes()?);
        if self.routing_switches().next().is_some() {
            self.note_uplinks_of_switches(&netlink.macs()?);
        }
        (self.default_routes).retain(|index| self.links.contains_key(index));
        Ok(())
    }

    /// The kernel shows the ports of all Open vSwitch bridges as those of one datapath, pods' and
    /// uplinks alike. But a bridge that takes over an uplink's routes takes its MAC too.
    fn note_uplinks_of_switches(&mut self, macs: &HashMap<u32, [u8; 6]>) {
        let switches = self.routing_switches();
        let taken: HashSet<_> = switches.filter_map(|link| macs.get(&link.index)).collect();
        let is_uplink = |link: &&Link| {
            link.controller.is_some()
                && macs.get(&link.index).is_some_and(|mac| taken.contains(mac))
        };
        let uplinks = self.links.values().filter(is_uplink);
        self.default_routes.extend(uplinks.map(|link| link.index));
    }

    fn routing_switches(&self) -> impl Iterator<Item = &Link> {
        (self.links.values())
            .filter(|link| link.kind == OPEN_VSWITCH && self.default_routes.contains(&link.index))
    }

    fn treatment(&self, link: &Link) -> Treatment {
        if self.default_routes.contains(&link.index) {
            return Treatment::Uplink("it carries a default route");
        }
        if link
            .controller
            .is_some_and(|controller| self.default_routes.contains(&controller))
        {
            return Treatment::Uplink("its bridge carries a default route");
        }
        match link.kind.as_str() {
            "veth" | netkit::KIND if !link.is_up => Treatment::Unhooked("it is down"),
            "veth" | netkit::KIND if link.peer_namespace.is_some() => {
                let obstacle = self.obstacles.get(&link.index);
                obstacle.map_or(Treatment::Pod, |reason| Treatment::Unhooked(reason))
            }
            "veth" | netkit::KIND => Treatment::Uplink("its peer is in the host's namespace"),
            OPEN_VSWITCH => Treatment::Unhooked("a switch"),
            "bridge" if self.ports(link).all(|port| port.kind == "veth") => {
                Treatment::Unhooked("a bridge")
            }
            _ => Treatment::Uplink("not a pod's veth"),
        }
    }

    fn ports(&self, bridge: &Link) -> impl Iterator<Item = &Link> {
        self.links
            .values()
            .filter(move |link| link.controller == Some(bridge.index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(index: u32, kind: &str, controller: Option<u32>) -> Link {
        let peer_namespace = (kind == "veth").then_some(0);
        let (name, kind) = (format!("{kind}{index}"), kind.to_owned());
        Link {
            index,
            name,
            kind,
            controller,
            peer_namespace,
            peer_index: None,
            is_up: true,
            is_ethernet: true,
        }
    }

    fn treatments(links: &[Link], default_route: u32, options: &Options) -> Vec<Treatment> {
        let topology = Topology {
            links: links
                .iter()
                .map(|link| (link.index, link.clone()))
                .collect(),
            default_routes: [default_route].into(),
            ..Topology::default()
        };
        let selection = Selection::new(options).unwrap();
        links
            .iter()
            .map(|link| selection.treatment(&topology, link))
            .collect()
    }

    #[test]
    fn a_veth_is_an_uplink_when_it_or_its_bridge_has_the_default_route() {
        let links = [
            link(1, "veth", None),
            link(2, "bridge", None),
            link(3, "veth", Some(2)),
        ];
        let options = Options::default();
        assert!(matches!(
            treatments(&links, 1, &options)[..],
            [Treatment::Uplink(_), Treatment::Unhooked(_), Treatment::Pod]
        ));
        assert!(matches!(
            treatments(&links, 2, &options)[..],
            [Treatment::Pod, Treatment::Uplink(_), Treatment::Uplink(_)]
        ));
    }

    #[test]
    fn a_bridge_with_a_nic_is_an_uplink() {
        let links = [link(2, "bridge", None), link(3, "", Some(2))];
        assert!(matches!(
            treatments(&links, 9, &Options::default())[..],
            [Treatment::Uplink(_), Treatment::Uplink(_)]
        ));
    }

    #[test]
    fn the_exits_are_the_devices_that_the_host_routes_to() {
        let options = Options {
            exclude: vec![Pattern::new("vxlan*").unwrap()],
            ..Options::default()
        };
        let selection = Selection::new(&options).unwrap();
        let is_exit = |kind, controller, is_ethernet| {
            let link = Link {
                is_ethernet,
                ..link(2, kind, controller)
            };
            selection.is_exit(&link, Treatment::Uplink(""))
        };
        for kind in ["", "veth", "bridge", "bond", "openvswitch"] {
            assert!(is_exit(kind, None, true), "{kind}");
            assert!(!is_exit(kind, Some(1), true), "{kind}");
        }
        assert!(is_exit("ipip", None, false) && is_exit("wireguard", None, false));
        // Loopback and InfiniBand have headers of their own.
        assert!(!is_exit("", None, false) && !is_exit("ipoib", None, false));
        assert!(!is_exit("dummy", None, true) && !is_exit("vxlan", None, true));
        for kind in ["veth", netkit::KIND] {
            let pod = link(2, kind, None);
            assert!(selection.is_exit(&pod, Treatment::Pod), "{kind}");
            assert!(!selection.is_exit(&pod, Treatment::Unhooked("")), "{kind}");
        }
    }

    #[test]
    fn exclusion_beats_inclusion() {
        let links = [
            link(1, "tun", None),
            link(2, "tun", None),
            link(3, "veth", None),
        ];
        let options = Options {
            include: vec![Pattern::new("*").unwrap()],
            exclude: vec![Pattern::new("*[23]").unwrap()],
            ..Options::default()
        };
        assert!(matches!(
            treatments(&links, 9, &options)[..],
            [
                Treatment::Shared,
                Treatment::Uplink(_),
                Treatment::Unhooked("excluded")
            ]
        ));
    }
}
