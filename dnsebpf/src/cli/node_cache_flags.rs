//! The table of node-cache's flags, and the usage text made from it.

use super::go_flags::Kind;
use crate::config::Settings;

/// One of node-cache's flags.
#[derive(Clone, Copy)]
pub(super) struct Flag {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub help: &'static str,
    /// False if it is accepted only so that existing DaemonSets keep working. Using it is logged.
    pub is_needed: bool,
}

impl Flag {
    const fn value(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self {
            name,
            kind: Kind::Value,
            default,
            help,
            is_needed: true,
        }
    }

    const fn switch(name: &'static str, help: &'static str) -> Self {
        Self {
            kind: Kind::Switch,
            ..Self::value(name, "", help)
        }
    }

    const fn not_needed(mut self) -> Self {
        self.is_needed = false;
        self
    }

    /// Finds a flag by its name or its abbreviation.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "p" => Some(DNS_PORT),
            "h" => Some(HELP),
            _ => ALL.iter().find(|flag| flag.name == name).copied(),
        }
    }
}

pub(super) const LOCAL_IP: Flag = Flag::value(
    "localip",
    "",
    "addresses to answer at, separated by commas (required)",
);
pub(super) const BASE_COREFILE: Flag = Flag::value(
    "basecorefile",
    "/etc/coredns/Corefile.base",
    "the Corefile, with __PILLAR__ variables",
);
pub(super) const CONF: Flag = Flag::value(
    "conf",
    "Corefile",
    "where the filled-in template is written, or the Corefile if there is no template",
);
pub(super) const KUBE_DNS_DIR: Flag = Flag::value(
    "kubednscm",
    "/etc/kube-dns",
    "where the kube-dns ConfigMap is mounted",
);
pub(super) const UPSTREAM_SERVICE: Flag = Flag::value(
    "upstreamsvc",
    "kube-dns",
    "the Service whose ClusterIP is cluster DNS",
);
pub(super) const DNS_PORT: Flag = Flag::value(
    "dns.port",
    "53",
    "the port to steer, and that of keys without one; also -p",
);
pub(super) const METRICS_ADDRESS: Flag = Flag::value(
    "metrics-listen-address",
    "0.0.0.0:9353",
    "a /metrics listener beside the Corefile's",
);
pub(super) const PROMETHEUS_ADDRESS: Flag = Flag::value(
    "prometheus-listen-address",
    ":9253",
    "the value of __PROMETHEUS__ENDPOINT__",
);
pub(super) const PID_FILE: Flag = Flag::value("pidfile", "", "a file to write the process ID to");
pub(super) const QUIET: Flag = Flag::switch("quiet", "log only warnings and errors");
pub(super) const PLUGINS: Flag = Flag::switch("plugins", "list the directives, and exit");
pub(super) const VERSION: Flag = Flag::switch("version", "print the version, and exit");
pub(super) const HELP: Flag = Flag::switch("help", "print this, and exit; also -h");
pub(super) const INTERFACE_NAME: Flag = Flag::value(
    "interfacename",
    Settings::NODE_CACHE_INTERFACE,
    "not needed, but the interface is removed if node-cache left it",
)
.not_needed();

const NO_IPTABLES: &str = "not needed: dnsebpf uses no iptables rules and no dummy device";

/// In the order of the usage text.
#[rustfmt::skip]
pub(super) const ALL: &[Flag] = &[
    LOCAL_IP, BASE_COREFILE, CONF, KUBE_DNS_DIR, UPSTREAM_SERVICE, DNS_PORT, METRICS_ADDRESS,
    PROMETHEUS_ADDRESS, PID_FILE, QUIET, PLUGINS, VERSION, HELP,
    Flag::value("corefile", "", "not needed: as in node-cache, -conf overrides it").not_needed(),
    Flag::switch("reloadwithsignal", "not needed: changes always apply within 2 s").not_needed(),
    Flag::switch("skipteardown", "not needed: the fallback stays until `dnsebpf uninstall`").not_needed(),
    Flag::value("health-port", "", NO_IPTABLES).not_needed(),
    INTERFACE_NAME,
    Flag::switch("setupebtables", NO_IPTABLES).not_needed(),
    Flag::switch("setupinterface", NO_IPTABLES).not_needed(),
    Flag::switch("setupiptables", NO_IPTABLES).not_needed(),
    Flag::value("syncinterval", "", NO_IPTABLES).not_needed(),
];

pub(super) fn usage() -> String {
    let mut text = String::from("Usage: dnsebpf -localip IP,IP [FLAGS]\n\nnode-cache's flags:\n");
    for flag in ALL {
        text += &format!("  -{:<26} {}", flag.name, flag.help);
        if !flag.default.is_empty() {
            text += &format!(" [default: {}]", flag.default);
        }
        text.push('\n');
    }
    text + "\nThe flags of `dnsebpf run` work here too. `dnsebpf --help` lists the other commands."
}
