//! Who is measured.

use std::fmt;
use std::path::PathBuf;

use dnsebpf_tests::binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    /// Today's binary.
    Dnsebpf,
    /// The binary of the latest release.
    Release,
    CoreDns,
    Unbound,
    Dnsmasq,
    Dnsdist,
    /// A baseline. Each figure says what its reference is.
    Reference,
}

impl Contender {
    pub const PEERS: [Self; 4] = [Self::CoreDns, Self::Unbound, Self::Dnsmasq, Self::Dnsdist];
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dnsebpf => "dnsebpf",
            Self::Release => "Last release",
            Self::CoreDns => "CoreDNS",
            Self::Unbound => "Unbound",
            Self::Dnsmasq => "dnsmasq",
            Self::Dnsdist => "dnsdist",
            Self::Reference => "Reference",
        })
    }
}

/// What today's binary is compared with in one run.
pub struct Contenders {
    /// The binary of [`Contender::Release`], if it takes part.
    pub release: Option<PathBuf>,
    /// Whether the other caches and the references take part.
    pub with_others: bool,
}

impl Contenders {
    pub fn peers(&self) -> &'static [Contender] {
        if self.with_others {
            &Contender::PEERS
        } else {
            &[]
        }
    }

    /// Every build of dnsebpf that takes part, and its binary.
    pub fn builds(&self) -> Vec<(Contender, PathBuf)> {
        let mut builds = vec![(Contender::Dnsebpf, binary())];
        builds.extend(self.release.clone().map(|path| (Contender::Release, path)));
        builds
    }

    /// Every DNS cache that takes part, in the order of the table's columns.
    pub fn servers(&self) -> Vec<Contender> {
        let mut servers = vec![Contender::Dnsebpf];
        if self.release.is_some() {
            servers.push(Contender::Release);
        }
        servers.extend(self.peers());
        servers
    }
}
