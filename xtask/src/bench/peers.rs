//! The other caches, each configured for speed as its manual advises.

use std::net::IpAddr;
use std::thread::available_parallelism;

use dnsebpf_tests::{Node, Process, UPSTREAM};

use super::contenders::Contender;
use super::names::TCP_ZONE;

pub const ENTRIES: u32 = 20_000;

/// The Corefile of both CoreDNS and dnsebpf.
pub fn corefile(addresses: &[IpAddr], metrics_port: u16, entries: u32) -> String {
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

pub fn start(node: &Node, peer: Contender, address: IpAddr) -> Process {
    match peer {
        Contender::CoreDns => {
            let path = node.write("/run/coredns.conf", corefile(&[address], 9153, ENTRIES));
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
