//! Keeps the cache's address away from kubelet.
//!
//! kubelet copies a resolv.conf into each pod with `dnsPolicy: Default`, cluster DNS's among them, and
//! nothing can change that copy later. So the host's file is edited only if kubelet reads another.
//! That may be a link to the host's file, which a copy of the original replaces meanwhile.

use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::file::{Entry, HostFile};
use super::refusal::Refusal;
use super::text;
use crate::config::Settings;

/// The first line of our copy. It ends with the target of the link that the copy has replaced.
const COPY_HEADER: &[u8] = b"# dnsebpf keeps this copy for kubelet, in place of a link to ";

/// A program that runs kubelet, or kubelet itself.
struct Distribution {
    name: &'static str,
    /// Any of these shows that the node has it.
    directories: &'static [&'static str],
    /// YAML files, and the key in them that names kubelet's resolv.conf.
    config_files: &'static [&'static str],
    key: &'static str,
    /// What would come of editing the file that it reads.
    hazard: &'static str,
}

const KUBELET: Distribution = Distribution {
    name: "kubelet",
    directories: &["/var/lib/kubelet"],
    config_files: &[
        "/var/lib/kubelet/config.yaml",
        "/etc/kubernetes/kubelet-config.yaml",
    ],
    key: "resolvConf",
    hazard: "copy it into cluster DNS's pods, which would keep the cache's address after an uninstall",
};

const RANCHER: Distribution = Distribution {
    name: "k3s or RKE2",
    directories: &[
        "/etc/rancher/node",
        "/etc/rancher/k3s",
        "/etc/rancher/rke2",
        "/var/lib/rancher/k3s",
        "/var/lib/rancher/rke2",
    ],
    config_files: &[
        "/etc/rancher/k3s/config.yaml",
        "/etc/rancher/rke2/config.yaml",
    ],
    key: "resolv-conf",
    hazard: "copy it into cluster DNS's pods, or at its next start reject it for the link-local \
             address and give them 8.8.8.8",
};

/// What is known of kubelet before any file is read.
pub struct Kubelet {
    /// From `--kubelet-resolv-conf`.
    pub stated_file: Option<PathBuf>,
    /// Whether it has started us.
    pub is_our_parent: bool,
}

impl Kubelet {
    /// Refuses unless kubelet is absent or reads another file than `managed`. Returns that file if it
    /// has to hold a copy of the original.
    pub fn check(&self, managed: &HostFile, cache: IpAddr) -> Result<Option<HostFile>, Refusal> {
        let detected = [&RANCHER, &KUBELET]
            .into_iter()
            .find(|distribution| distribution.is_on(managed));
        if detected.is_none() && !self.is_our_parent && self.stated_file.is_none() {
            return Ok(None);
        }
        let distribution = detected.unwrap_or(&KUBELET);
        if self.is_our_parent && has_reached_our_pod(managed, cache) {
            let cause = format!("kubelet has copied {cache} from it into this very pod");
            return Err(Refusal::new(cause, distribution.remedy()));
        }
        let path = self.stated_file.clone();
        let path = path.or_else(|| distribution.configured_file(managed));
        let file = path.map(|path| managed.sibling(path));
        let Some(file) = file.filter(|file| !managed.is_at(&file.path)) else {
            let Distribution { name, hazard, .. } = distribution;
            let cause = format!("{name} is not known to read another file, and would {hazard}");
            return Err(Refusal::new(cause, distribution.remedy()));
        };
        let needs_copy = managed.is_reached_from(&file) || replaced_link(&file.entry()).is_some();
        Ok(needs_copy.then_some(file))
    }
}

impl Distribution {
    fn is_on(&self, host: &HostFile) -> bool {
        let mut paths = self.directories.iter().chain(self.config_files);
        paths.any(|path| host.sibling(path).path.exists())
    }

    fn configured_file(&self, host: &HostFile) -> Option<PathBuf> {
        self.config_files.iter().find_map(|path| {
            let yaml = host.sibling(path).read();
            top_level_path(&String::from_utf8_lossy(&yaml), self.key)
        })
    }

    fn remedy(&self) -> String {
        let Self { name, key, .. } = self;
        format!(
            "Run `ln -s resolv.conf /etc/resolv.kubelet.conf`, restart {name} with `{key}: \
             /etc/resolv.kubelet.conf`, and name that file in --kubelet-resolv-conf (Helm: \
             hostResolvConf.kubeletResolvConf). Delete any pod whose own resolv.conf has the \
             cache ahead of the host's resolvers."
        )
    }
}

/// The absolute path that a top-level key of a YAML file has as its value.
fn top_level_path(yaml: &str, key: &str) -> Option<PathBuf> {
    let value = yaml
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
    value.starts_with('/').then(|| value.into())
}

/// Our own pod's file is kubelet's work too, so it can show that a setting is not in force. Under
/// `dnsPolicy: ClusterFirstWithHostNet` it may rightly list the cache, but not the host's resolvers.
fn has_reached_our_pod(managed: &HostFile, cache: IpAddr) -> bool {
    let ours = Path::new(Settings::RESOLV_CONF);
    if managed.is_at(ours) {
        return false;
    }
    let listed: Vec<_> = text::nameservers(&HostFile::new(ours).read()).collect();
    let is_listed = |ip| ip != cache && listed.contains(&ip);
    listed.first() == Some(&cache) && text::nameservers(&managed.read()).any(is_listed)
}

/// Makes `file`, which is a link or already our copy, hold `original`.
pub fn keep_copy(file: &HostFile, original: &[u8]) -> io::Result<()> {
    let now = file.entry();
    let target = match &now {
        Ok(Entry::Symlink(target)) => Some(target.clone()),
        other => replaced_link(other),
    };
    let Some(target) = target else {
        return now.map(drop);
    };
    let header = [COPY_HEADER, target.as_os_str().as_bytes(), b"\n"].concat();
    let wanted = Entry::File([&header, original].concat());
    if now? == wanted {
        return Ok(());
    }
    file.put(&wanted)
}

/// Puts the link back, if `file` is still our copy.
pub fn restore_link(file: &HostFile) -> io::Result<()> {
    match replaced_link(&file.entry()) {
        Some(target) => file.put(&Entry::Symlink(target)),
        None => Ok(()),
    }
}

/// The target of the link that `entry` has replaced, if it is our copy.
fn replaced_link(entry: &io::Result<Entry>) -> Option<PathBuf> {
    let Ok(Entry::File(content)) = entry else {
        return None;
    };
    let mut lines = content
        .strip_prefix(COPY_HEADER)?
        .split(|byte| *byte == b'\n');
    Some(OsStr::from_bytes(lines.next()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absolute_path_at_the_top_level_counts() {
        for (yaml, expected) in [
            ("a: b\nresolvConf: /etc/k.conf\n", Some("/etc/k.conf")),
            ("resolvConf: \"/etc/k.conf\" # why\r\n", Some("/etc/k.conf")),
            ("# resolvConf: /etc/k.conf\n", None),
            ("other:\n  resolvConf: /etc/k.conf\n", None),
            ("resolvConfig: /etc/k.conf\n", None),
            ("resolvConf: >\n  /etc/k.conf\n", None),
        ] {
            let found = top_level_path(yaml, "resolvConf");
            assert_eq!(found, expected.map(PathBuf::from), "{yaml}");
        }
    }
}
