//! A process in a pod that calls the C library's `getaddrinfo`, and times each call.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::Pod;

use super::names::{ipv6_address, kind, name};

/// The last suffix is the host's.
const SEARCH_LIST: [&str; 4] = [
    "default.svc.cluster.local",
    "svc.cluster.local",
    "cluster.local",
    "lan.example",
];

#[derive(Clone, Copy)]
pub enum Library {
    Glibc,
    Musl,
}

impl Library {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
        }
    }

    fn compiler(self) -> &'static str {
        match self {
            Self::Glibc => "cc",
            Self::Musl => "musl-gcc -static",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Search {
    WithHostSuffix,
    ClusterOnly,
}

impl Search {
    fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::WithHostSuffix => &SEARCH_LIST,
            Self::ClusterOnly => &SEARCH_LIST[..3],
        }
    }
}

/// What a numbered name stands for.
#[derive(Clone, Copy)]
pub enum Target {
    /// A Service in the pod's namespace.
    OwnService,
    /// A Service in another namespace.
    OtherService,
    Outside,
    /// An outside name whose answers and denials all have the shortest TTL.
    BriefOutside,
}

impl Target {
    /// The name as a program gives it.
    fn name(self, number: u32) -> String {
        match self {
            Self::OwnService => name(kind::SERVICE, number, "").replace('.', ""),
            Self::OtherService => name(kind::SERVICE, number, "other"),
            Self::Outside => name(kind::OUTSIDE, number, "api.example"),
            Self::BriefOutside => name(kind::BRIEF, number, "api.example"),
        }
    }

    fn addresses(self, number: u32) -> Vec<IpAddr> {
        let ipv4 = Ipv4Addr::from_bits(number).into();
        match self {
            Self::OwnService | Self::OtherService => vec![ipv4],
            Self::Outside | Self::BriefOutside => vec![ipv4, ipv6_address(number).into()],
        }
    }

    /// How many queries a look-up sends: A and AAAA for each name that it tries.
    pub fn queries(self, search: Search) -> u64 {
        2 * match self {
            Self::OwnService => 1,
            Self::OtherService => 2,
            Self::Outside | Self::BriefOutside => search.suffixes().len() as u64 + 1,
        }
    }
}

pub struct Resolver {
    process: Child,
    names: ChildStdin,
    results: BufReader<ChildStdout>,
    _pod: Pod,
}

impl Resolver {
    /// It takes the whole pod, since dnsebpf learns one search list for each.
    pub fn start(pod: Pod, server: IpAddr, library: Library, search: Search) -> Result<Self> {
        let (program, suffixes) = (format!("/run/{}", pod.veth), search.suffixes().join(" "));
        pod.write(&format!("{program}.c"), include_str!("resolver.c"));
        pod.write(
            &format!("{program}.conf"),
            format!("nameserver {server}\nsearch {suffixes}\noptions ndots:5\n"),
        );
        // A pod's /etc is read-only.
        pod.sh(&format!(
            "mount --bind {program}.conf /etc/resolv.conf
             {} -o {program} {program}.c",
            library.compiler()
        ));
        let mut command = pod.command(program);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self {
            names: process.stdin.take().expect("a pipe"),
            results: BufReader::new(process.stdout.take().expect("a pipe")),
            process,
            _pod: pod,
        })
    }

    /// Returns how long the look-up took. Fails unless it gave exactly the name's addresses.
    pub fn look_up(&mut self, target: Target, number: u32) -> Result<Duration> {
        let (name, mut line) = (target.name(number), String::new());
        self.names.write_all(format!("{name}\n").as_bytes())?;
        self.results.read_line(&mut line)?;
        let (nanoseconds, result) = line.trim().split_once(' ').context("the resolver ended")?;
        let mut found = Vec::from_iter(result.split(' ').flat_map(str::parse::<IpAddr>));
        found.sort();
        ensure!(found == target.addresses(number), "{name} gave: {result}");
        Ok(Duration::from_nanos(nanoseconds.parse()?))
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
