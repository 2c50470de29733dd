//! node-cache's command line, so that its DaemonSet needs only a new image.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::Context;
use clap::{Args as _, FromArgMatches};

use super::go_flags::{self, Kind};
use super::run;
use crate::config::{self, CorefileSource, Settings};

const NOT_NEEDED: &str = "not needed: dnsebpf uses no iptables rules and no dummy device";
/// As Go's `flag` package and clap exit.
const USAGE_ERROR: u8 = 2;

/// Each with its default and its meaning. Those whose meaning starts with "not needed" do nothing.
#[rustfmt::skip]
const FLAGS: &[(&str, Kind, &str, &str)] = &[
    ("localip", Kind::Value, "", "addresses to answer at, separated by commas (required)"),
    ("basecorefile", Kind::Value, "/etc/coredns/Corefile.base", "the Corefile, with __PILLAR__ variables"),
    ("conf", Kind::Value, "Corefile", "where the filled-in template is written, or the Corefile if there is no template"),
    ("kubednscm", Kind::Value, "/etc/kube-dns", "where the kube-dns ConfigMap is mounted"),
    ("upstreamsvc", Kind::Value, "kube-dns", "the Service whose ClusterIP is cluster DNS"),
    ("dns.port", Kind::Value, "53", "the port to steer, and that of keys without one; also -p"),
    ("metrics-listen-address", Kind::Value, "0.0.0.0:9353", "a /metrics listener beside the Corefile's"),
    ("prometheus-listen-address", Kind::Value, ":9253", "the value of __PROMETHEUS__ENDPOINT__"),
    ("pidfile", Kind::Value, "", "a file to write the process ID to"),
    ("quiet", Kind::Switch, "", "log only warnings and errors"),
    ("plugins", Kind::Switch, "", "list the directives, and exit"),
    ("version", Kind::Switch, "", "print the version, and exit"),
    ("help", Kind::Switch, "", "print this, and exit; also -h"),
    ("corefile", Kind::Value, "", "not needed: as in node-cache, -conf overrides it"),
    ("reloadwithsignal", Kind::Switch, "", "not needed: changes always apply within 2 s"),
    ("skipteardown", Kind::Switch, "", "not needed: the fallback stays until `dnsebpf uninstall`"),
    ("health-port", Kind::Value, "", NOT_NEEDED),
    ("interfacename", Kind::Value, Settings::NODE_CACHE_INTERFACE, "not needed, but the interface is removed if node-cache left it"),
    ("setupebtables", Kind::Switch, "", NOT_NEEDED),
    ("setupinterface", Kind::Switch, "", NOT_NEEDED),
    ("setupiptables", Kind::Switch, "", NOT_NEEDED),
    ("syncinterval", Kind::Value, "", NOT_NEEDED),
];

pub fn is_its_command_line(arguments: &[OsString]) -> bool {
    let first = arguments.first().map(|word| word.to_string_lossy());
    first.is_some_and(|word| {
        word.starts_with('-') && !["-h", "--help", "-V", "--version"].contains(&&*word)
    })
}

pub fn run(arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    let arguments: Vec<String> = arguments
        .iter()
        .map(|word| word.to_string_lossy().into())
        .collect();
    let usage_error = |error: String| {
        eprintln!("error: {error}\n\n{}", usage());
        Ok(ExitCode::from(USAGE_ERROR))
    };
    let flags = match Flags::parse(&arguments) {
        Ok(flags) => flags,
        Err(error) => return usage_error(error),
    };
    if let Some(text) = flags.requested_text() {
        println!("{text}");
        return Ok(ExitCode::SUCCESS);
    }
    let (args, settings) = match flags.settings(|name| std::env::var(name).ok()) {
        Ok(parsed) => parsed,
        Err(error) => return usage_error(error),
    };
    let path = flags.text("pidfile");
    if !path.is_empty() {
        std::fs::write(path, format!("{}\n", std::process::id()))
            .with_context(|| format!("cannot write {path}"))?;
    }
    args.serve(settings)
}

fn usage() -> String {
    let mut text = String::from("Usage: dnsebpf -localip IP,IP [FLAGS]\n\nnode-cache's flags:\n");
    for (name, _, default, meaning) in FLAGS {
        let default = if default.is_empty() {
            String::new()
        } else {
            format!(" [default: {default}]")
        };
        text += &format!("  -{name:<26} {meaning}{default}\n");
    }
    text + "\nThe flags of `dnsebpf run` work here too. `dnsebpf --help` lists the other commands."
}

fn run_command() -> clap::Command {
    run::Args::augment_args(clap::Command::new("dnsebpf").no_binary_name(true))
}

struct Flags<'a> {
    /// node-cache's own. The last repeat wins.
    own: BTreeMap<&'a str, &'a str>,
    /// Those of `dnsebpf run`, in clap's syntax.
    others: Vec<String>,
}

impl<'a> Flags<'a> {
    fn parse(arguments: &'a [String]) -> Result<Self, String> {
        let own_kind = |name: &str| {
            FLAGS
                .iter()
                .find(|flag| flag.0 == unabbreviated(name))
                .map(|flag| flag.1)
        };
        let command = run_command();
        let other_kind = |name: &str| {
            // -localip and the Corefile would overrule these.
            if ["local-ip", "upstream"].contains(&name) {
                return None;
            }
            let flag = command
                .get_arguments()
                .find(|flag| flag.get_long() == Some(name))?;
            Some(if flag.get_action().takes_values() {
                Kind::Value
            } else {
                Kind::Switch
            })
        };
        let mut flags = Self {
            own: BTreeMap::new(),
            others: Vec::new(),
        };
        for (name, value) in go_flags::parse(arguments, |name| {
            own_kind(name).or_else(|| other_kind(name))
        })? {
            match (own_kind(name), other_kind(name)) {
                (Some(_), _) => _ = flags.own.insert(unabbreviated(name), value),
                (_, Some(Kind::Switch)) => flags
                    .others
                    .extend((value == "true").then(|| format!("--{name}"))),
                _ => flags.others.push(format!("--{name}={value}")),
            }
        }
        Ok(flags)
    }

    /// An empty value means the default, as it does to node-cache.
    fn text(&self, name: &str) -> &'a str {
        let default = || {
            FLAGS
                .iter()
                .find(|flag| flag.0 == name)
                .map_or("", |flag| flag.2)
        };
        self.own
            .get(name)
            .copied()
            .filter(|value| !value.is_empty())
            .unwrap_or_else(default)
    }

    fn is_on(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    fn value<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, String> {
        let text = self.text(name);
        text.parse()
            .map_err(|error| format!("invalid value {text:?} for flag -{name}: {error}"))
    }

    fn requested_text(&self) -> Option<String> {
        if self.is_on("help") {
            Some(usage())
        } else if self.is_on("version") {
            Some(concat!("dnsebpf ", env!("CARGO_PKG_VERSION")).into())
        } else {
            self.is_on("plugins")
                .then(|| config::directive_names().collect::<Vec<_>>().join("\n"))
        }
    }

    fn settings(
        &self,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<(run::Args, Settings), String> {
        let matches = run_command().try_get_matches_from(&self.others);
        let args = matches
            .and_then(|matches| run::Args::from_arg_matches(&matches))
            .map_err(|error| {
                let text = error.to_string();
                text.trim_start_matches("error: ")
                    .split("\n\n")
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            })?;
        let mut settings = args.settings();
        let cluster_ip = |service: &str| {
            environment(&service_variable(service))?
                .parse::<IpAddr>()
                .ok()
        };

        let listed = self.local_ips()?;
        let mut known = settings.cluster_dns.clone();
        known.extend(cluster_ip("kube-dns").filter(|ip| listed.contains(ip)));
        (settings.local_ips, settings.cluster_ips) = run::split_steered(&listed, &known);
        if listed.is_empty() {
            settings.dataplane = false;
            settings
                .notes
                .push("-localip names no address to steer, so the dataplane is off".into());
        }
        let service = self.text("upstreamsvc");
        match cluster_ip(service) {
            Some(ip) => settings.cluster_dns = vec![ip],
            None => settings.notes.push(format!(
                "-upstreamsvc {service}: {} holds no address",
                service_variable(service)
            )),
        }

        settings.corefile = CorefileSource::NodeCache {
            template: self.value("basecorefile")?,
            conf: self.value("conf")?,
        };
        settings.kube_dns_dir = Some(self.value("kubednscm")?);
        settings.node_cache_interface = self.value("interfacename")?;
        settings.port = self.value::<NonZeroU16>("dns.port")?.get();
        settings.metrics_address = settings
            .metrics_address
            .or(Some(self.value("metrics-listen-address")?));
        settings.prometheus_endpoint = self.value("prometheus-listen-address")?;
        if self.is_on("quiet") {
            settings.log_level = tracing::Level::WARN;
        }
        let unneeded = FLAGS.iter().filter(|(name, .., meaning)| {
            meaning.starts_with("not needed") && self.own.contains_key(name)
        });
        settings
            .notes
            .extend(unneeded.map(|(name, .., meaning)| format!("-{name} is {meaning}")));
        Ok((args, settings))
    }

    /// Without `0.0.0.0`, which some installers give when the CNI redirects to the pod.
    fn local_ips(&self) -> Result<Vec<IpAddr>, String> {
        let list = self.text("localip");
        if list.is_empty() {
            return Err("-localip is required".into());
        }
        let parse = |word: &str| {
            word.trim()
                .parse::<IpAddr>()
                .map_err(|_| format!("-localip: {word:?} is not an IP address"))
        };
        let ips: Vec<IpAddr> = list.split(',').map(parse).collect::<Result<_, _>>()?;
        Ok(ips.into_iter().filter(|ip| !ip.is_unspecified()).collect())
    }
}

fn unabbreviated(name: &str) -> &str {
    match name {
        "p" => "dns.port",
        "h" => "help",
        _ => name,
    }
}

/// Where kubelet tells a pod a Service's ClusterIP.
fn service_variable(service: &str) -> String {
    format!("{}_SERVICE_HOST", service.to_uppercase().replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> Result<Settings, String> {
        let arguments: Vec<String> = line.split(' ').map(String::from).collect();
        let environment =
            |name: &str| (name == "KUBE_DNS_UPSTREAM_SERVICE_HOST").then(|| "10.96.0.11".into());
        Ok(Flags::parse(&arguments)?.settings(environment)?.1)
    }

    #[test]
    fn the_upstream_service_is_forwarded_to_and_not_steered() {
        let settings = settings(
            "-localip 169.254.20.10,10.96.0.10 -conf /etc/Corefile -upstreamsvc kube-dns-upstream",
        )
        .unwrap();
        let addresses = format!(
            "{:?}",
            (
                settings.local_ips,
                settings.cluster_ips,
                settings.cluster_dns
            )
        );
        assert_eq!(addresses, "([169.254.20.10], [10.96.0.10], [10.96.0.11])");
        assert_eq!(settings.notes, Vec::<String>::new());
    }

    #[test]
    fn the_last_repeat_wins_and_runs_flags_mix_in() {
        let settings = settings(
            "-localip=fd30::1 -dns.port 54 -p 55 -memory-limit 64Mi --bpf-debug -xdp a -xdp=b",
        )
        .unwrap();
        assert_eq!(
            (settings.port, settings.memory_limit, settings.bpf_debug),
            (55, 64 << 20, true)
        );
        assert_eq!(settings.xdp, ["a", "b"]);
    }

    #[test]
    fn bad_values_name_their_flag() {
        for (line, cause) in [
            ("-conf x", "-localip is required"),
            ("-localip 169.254.20.10 -upstream host", "not defined"),
            ("-localip 169.254.20", "not an IP address"),
            ("-localip 169.254.20.10 -p 0", "-dns.port"),
            ("-localip 169.254.20.10 -memory-limit 1", "--memory-limit"),
        ] {
            assert!(settings(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
