//! The flags of `dnsebpf run` that concern the host's resolver.

use std::path::PathBuf;

use super::file::HostFile;
use super::{backup, resolved, text};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "host")]
#[command(next_help_heading = "Host")]
pub struct Args {
    /// List the cache first in this resolv.conf, or register it with systemd-resolved, until exit
    #[arg(long, value_name = "PATH")]
    pub manage_resolv_conf: Option<PathBuf>,
    /// Add the cluster's search domains to the managed resolv.conf
    #[arg(long, requires = "manage_resolv_conf")]
    pub host_search_domains: bool,
}

/// Kept out of [`Args`], where a new field would break code written for a release.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Host")]
pub(crate) struct KubeletArgs {
    /// The host's file that kubelet's resolvConf names; the managed one is edited only if that is another
    #[arg(long, value_name = "PATH", requires = "manage_resolv_conf", value_parser = absolute_path)]
    pub(super) kubelet_resolv_conf: Option<PathBuf>,
}

impl Args {
    /// The file that lists the host's resolvers, under `--manage-resolv-conf`. systemd-resolved's stub
    /// will not do: no pod can reach it, and it sends cluster names back to us.
    pub(crate) fn resolvers_file(&self) -> Option<PathBuf> {
        let file = HostFile::new(self.manage_resolv_conf.as_ref()?);
        let uplink = resolved::uplink_file(&file);
        let original = file.entry().map(|now| backup::original_behind(&now, None));
        let is_behind_stub = original.is_ok_and(|entry| resolved::is_asked_first(&file, &entry))
            && text::nameservers(&uplink.read()).next().is_some();
        Some(if is_behind_stub { uplink } else { file }.path)
    }
}

fn absolute_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = Some(PathBuf::from(text)).filter(|path| path.is_absolute());
    path.ok_or("it must be an absolute path, as the host sees it")
}
