//! The other caches, each configured for speed as its manual advises.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result};
use dnsebpf_tests::*;

use super::contenders::Contender;
use super::names::TCP_ZONE;

pub const ENTRIES: u32 = 20_000;

pub type Versions = BTreeMap<Contender, String>;

pub fn address(contender: Contender) -> IpAddr {
    match Contender::PEERS.iter().position(|&peer| peer == contender) {
        Some(index) => Ipv4Addr::new(169, 254, 20, 11 + index as u8).into(),
        None => LOCAL_IP,
    }
}

/// Gives the host an address that conntrack skips, as node-cache does for its own.
pub fn add_untracked_address(node: &Node, address: IpAddr) {
    node.add_loopback_addresses(&[address]);
    node.nft(&format!(
        "table ip untracked {{
            chain prerouting {{ type filter hook prerouting priority raw; ip daddr {address} th dport 53 notrack; }}
            chain output {{
                type filter hook output priority raw
                ip saddr {address} th sport 53 notrack
                ip daddr {address} th dport 53 notrack
            }}
        }}"
    ));
}

/// The Corefile of dnsebpf at its usual address.
pub fn our_corefile(entries: u32) -> String {
    corefile(&[LOCAL_IP], entries)
}

/// The Corefile of both CoreDNS and dnsebpf.
pub fn corefile(addresses: &[IpAddr], entries: u32) -> String {
    // The two may share a node.
    let metrics_port = if addresses.contains(&LOCAL_IP) {
        9253
    } else {
        9153
    };
    let addresses = Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(" ");
    let block = |zone, options| {
        format!(
            "{zone}:53 {{
                errors
                bind {addresses}
                cache {{
                    success {entries} 3600
                    denial {entries} 3600
                }}
                forward . {UPSTREAM} {{
                    {options}
                }}
                prometheus :{metrics_port}
            }}\n"
        )
    };
    block(TCP_ZONE, "force_tcp") + &block(".", "")
}

/// Asks each of `peers` for its version.
pub fn versions(peers: &[Contender]) -> Result<Versions> {
    let ask = |&peer| {
        let command = match peer {
            Contender::CoreDns => "coredns -version",
            Contender::Unbound => "unbound -V",
            Contender::Dnsmasq => "dnsmasq --version",
            Contender::Dnsdist => "dnsdist --version",
            _ => unreachable!("not a peer"),
        };
        let output = Namespace::sealed().sh(command);
        let version = output
            .split([' ', '-', '\n'])
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()))
            .with_context(|| format!("`{command}` printed no version"))?;
        Ok((peer, version.to_owned()))
    };
    peers.iter().map(ask).collect()
}

/// Starts `peer` at its address, which the node must have, and waits until it answers.
pub fn start(node: &Node, peer: Contender) -> Result<Process> {
    let process = spawn(node, peer, address(peer));
    let client = node
        .connect(Transport::Udp, address(peer))?
        .timeout(Duration::from_millis(200));
    wait_until(&format!("{peer} to answer"), || {
        client
            .exchange(&query("ready.example", RecordType::A))
            .is_ok()
    });
    Ok(process)
}

fn spawn(node: &Node, peer: Contender, address: IpAddr) -> Process {
    match peer {
        Contender::CoreDns => {
            let path = node.write("/run/coredns.conf", corefile(&[address], ENTRIES));
            node.spawn("coredns", &["-conf", path])
        }
        Contender::Unbound => node.spawn(
            "unbound",
            &[
                "-d",
                "-c",
                node.write("/run/unbound.conf", unbound(address)),
            ],
        ),
        Contender::Dnsmasq => {
            let path = node.write("/run/dnsmasq.conf", dnsmasq(address));
            node.spawn("dnsmasq", &["--keep-in-foreground", "-C", path])
        }
        Contender::Dnsdist => {
            let path = node.write("/run/dnsdist.conf", dnsdist(address));
            node.spawn("dnsdist", &["--supervised", "--disable-syslog", "-C", path])
        }
        Contender::Dnsebpf | Contender::Release | Contender::Reference => {
            unreachable!("not a peer")
        }
    }
}

fn unbound(address: IpAddr) -> String {
    let threads = available_parallelism().map_or(1, usize::from);
    format!(
        r#"server:
            interface: {address}
            access-control: 0.0.0.0/0 allow
            username: ""
            chroot: ""
            directory: "/run"
            pidfile: ""
            use-syslog: no
            do-ip6: no
            module-config: "iterator"
            qname-minimisation: no
            minimal-responses: yes
            num-threads: {threads}
            so-reuseport: yes
            so-rcvbuf: 4m
            so-sndbuf: 4m
            msg-cache-size: 16m
            rrset-cache-size: 32m
            outgoing-range: 1024
            num-queries-per-thread: 512
            max-reuse-tcp-queries: 65535
            extended-statistics: yes
        forward-zone:
            name: "."
            forward-addr: {UPSTREAM}
        forward-zone:
            name: "{TCP_ZONE}"
            forward-addr: {UPSTREAM}
            forward-tcp-upstream: yes
        "#
    )
}

fn dnsmasq(address: IpAddr) -> String {
    format!(
        "listen-address={address}\nbind-interfaces\nno-resolv\nno-hosts\nserver={UPSTREAM}\n\
         cache-size={ENTRIES}\ndns-forward-max=1024\nuser=root\ngroup=root\npid-file=\nlog-facility=-\n"
    )
}

fn dnsdist(address: IpAddr) -> String {
    format!(
        r#"setSecurityPollSuffix("")
        setACL("0.0.0.0/0")
        setLocal("{address}:53", {{maxInFlight=64}})
        setUDPMultipleMessagesVectorSize(64)
        newServer({{address="{UPSTREAM}"}}):setUp()
        newServer({{address="{UPSTREAM}", pool="tcp", tcpOnly=true, maxInFlight=64}}):setUp()
        addAction("{TCP_ZONE}.", PoolAction("tcp"))
        getPool(""):setCache(newPacketCache({ENTRIES}))
        getPool("tcp"):setCache(newPacketCache({ENTRIES}))
        "#
    )
}
