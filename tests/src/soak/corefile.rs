//! The daemon's Corefile: the built-in one's settings, and some `hosts` names.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::zones::{HOSTS, POPULAR_NAMES, PRIVATE, TTL};
use crate::{UPSTREAM, UPSTREAM_2, mock_address, mock_address_v6};

/// Its address tells which edit is in force.
pub const VERSION_NAME: &str = "version.test";

#[derive(Clone, Copy, Default)]
pub struct Corefile {
    pub version: u32,
    pub form: Form,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    /// Everything goes to cluster DNS, with the host's resolver as the backup for outside names.
    #[default]
    Usual,
    /// Outside names go straight to the host's resolver, as with node-cache.
    Direct,
    DeadUpstream,
    Broken,
}

impl Corefile {
    pub fn version_address(&self) -> IpAddr {
        Ipv4Addr::from_bits(10 << 24 | self.version).into()
    }
}

impl fmt::Display for Corefile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster_dns = match self.form {
            Form::DeadUpstream => UPSTREAM_2.to_string(),
            _ => "__PILLAR__CLUSTER__DNS__".to_owned(),
        };
        let forward = match self.form {
            Form::Direct => format!("forward {PRIVATE} {cluster_dns}\nforward . {UPSTREAM}"),
            Form::Broken => format!("forwrad . {cluster_dns}"),
            _ => format!("forward . {cluster_dns} {{\nfallback __PILLAR__UPSTREAM__SERVERS__\n}}"),
        };
        let mut hosts = format!("{} {VERSION_NAME}", self.version_address());
        for name in (0..POPULAR_NAMES).map(|n| format!("popular{n}.{HOSTS}")) {
            for address in [mock_address(&name), mock_address_v6(&name)] {
                hosts += &format!("\n{address} {name}");
            }
        }
        // The caches fill early in a run, so later growth is a leak. Every other edit changes the
        // blocks themselves, and not only the `hosts` names.
        let capacity = 4000 + self.version / 2 % 2;
        write!(
            f,
            "(common) {{
                errors
                loadbalance
                prometheus :9253
                cache {{
                    success {capacity} 30 0
                    denial 2000 30 0
                    prefetch 10
                    serve_stale 1h outage
                }}
            }}
            cluster.local {{
                import common
                forward . {cluster_dns}
            }}
            . {{
                import common
                hosts {{
                    {hosts}
                    ttl {TTL}
                    fallthrough
                }}
                {forward}
            }}\n"
        )
    }
}
