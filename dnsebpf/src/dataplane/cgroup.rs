//! Attaching the `sendmsg` programs to cgroups, without getting in a CNI's way.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aya::programs::cgroup_sock_addr::CgroupSockAddrLink;
use aya::programs::{CgroupAttachMode, CgroupSockAddr};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use super::programs::{LoadedObject, SENDMSG};

/// Each takes two descriptors. A node's root has about ten.
const MAX_CHILDREN: usize = 128;

/// The links share their hook with other programs. They are not pinned, so they end with this process
/// and leave nothing on a cgroup.
pub fn attach(object: &mut LoadedObject, cgroup: &Path) -> Result<Vec<CgroupSockAddrLink>> {
    ensure!(
        statfs(cgroup).map_err(io::Error::from)?.filesystem_type() == CGROUP2_SUPER_MAGIC,
        "it is not a version 2 cgroup"
    );
    let targets = targets(cgroup)?;
    let mut links = Vec::new();
    for name in SENDMSG {
        let program: &mut CgroupSockAddr = object.program(name)?.try_into()?;
        program
            .load()
            .context("this kernel loads no cgroup program")?;
        for target in &targets {
            // A link takes no mode, and always allows other programs.
            match program.attach(target, CgroupAttachMode::Single) {
                Ok(id) => links.push(program.take_link(id)?),
                Err(error) => {
                    let cause = anyhow::Error::from(error).root_cause().to_string();
                    bail!("cannot attach, as when another program has the hook to itself: {cause}");
                }
            }
        }
    }
    Ok(links)
}

/// The root of a mount is left to the CNI, and its children take its place. Some versions of Cilium
/// detach every program that they find there, and do not start if one is held by a link.
fn targets(cgroup: &Path) -> Result<Vec<File>> {
    let is_mount_root = fs::metadata(cgroup)?.dev() != fs::metadata(cgroup.join(".."))?.dev();
    let mut targets = Vec::new();
    if is_mount_root {
        let entries = fs::read_dir(cgroup)?.flatten().map(|entry| entry.path());
        // A child may be removed meanwhile.
        let children = (entries.filter(|path| path.is_dir())).flat_map(File::open);
        targets.extend(children.take(MAX_CHILDREN + 1));
        ensure!(
            targets.len() <= MAX_CHILDREN,
            "it has more than {MAX_CHILDREN} children; name one of them"
        );
    }
    if targets.is_empty() {
        targets.push(File::open(cgroup)?);
    }
    Ok(targets)
}
