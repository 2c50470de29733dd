//! A cgroup of the test's own, on which cgroup programs may be attached.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aya_obj::generated::bpf_attach_type;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::bpf::count_programs;
use crate::namespace::Namespace;

pub(crate) const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "dnsebpf-test-";
const CHILD: &str = "kubepods";

/// A new version 2 cgroup below the present one. The test process stays in it until this is dropped,
/// so it holds the sockets and processes that are made meanwhile, those of parallel tests too.
pub struct Cgroup {
    path: PathBuf,
    directory: File,
    _only_one: MutexGuard<'static, ()>,
}

impl Cgroup {
    pub fn enter() -> Self {
        static ENTERED: Mutex<()> = Mutex::new(());
        let only_one = ENTERED.lock().unwrap_or_else(PoisonError::into_inner);
        let memberships = fs::read_to_string("/proc/self/cgroup").expect("cgroups");
        let current = memberships
            .lines()
            .find_map(|line| line.strip_prefix("0::/"));
        let parent = unified_mount_point().join(current.expect("a version 2 cgroup"));
        remove_abandoned(&parent, PREFIX);
        let path = parent.join(format!("{PREFIX}{}-0", process::id()));
        fs::create_dir(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        fs::write(path.join("cgroup.procs"), "0").expect("enter the cgroup");
        Self {
            directory: File::open(&path).expect("open the cgroup"),
            path,
            _only_one: only_one,
        }
    }

    pub fn directory(&self) -> &File {
        &self.directory
    }

    /// A path that leads to it from inside a node too, whose `/sys` shows no cgroup.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.directory.as_raw_fd())
    }

    /// Makes it a node's root cgroup, mounted at `path`. The test process moves into a child of it.
    pub fn mount_as_root(&self, node: &Namespace, path: &str) {
        node.run(|| {
            fs::create_dir(path).expect("make the mount point");
            unshare(CloneFlags::CLONE_NEWCGROUP).expect("a cgroup namespace");
            let kind = Some("cgroup2");
            mount(kind, path, kind, MsFlags::empty(), None::<&str>).expect("mount the cgroup");
        });
        let child = self.path.join(CHILD);
        fs::create_dir(&child).expect("make the child");
        fs::write(child.join("cgroup.procs"), "0").expect("enter the child");
    }

    /// Counts the `sendmsg` programs for IPv4 on it, and those on the child that it has as a root.
    pub fn sendmsg_programs(&self) -> [u32; 2] {
        [self.path.clone(), self.path.join(CHILD)].map(|path| {
            let cgroup = File::open(path).expect("open the cgroup");
            let hook = bpf_attach_type::BPF_CGROUP_UDP4_SENDMSG;
            count_programs(cgroup.as_raw_fd() as u32, hook)
        })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for cgroup in [self.path.clone(), self.path.join(CHILD)] {
            let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
            for pid in members.lines() {
                let _ = fs::write(self.path.with_file_name("cgroup.procs"), pid);
            }
        }
        remove_tree(&self.path);
    }
}

pub(crate) fn unified_mount_point() -> PathBuf {
    let hybrid = Path::new(ROOT).join("unified");
    if hybrid.exists() { hybrid } else { ROOT.into() }
}

/// Clears up after a test process that was killed. A cgroup's name has its maker's ID after `prefix`.
pub(crate) fn remove_abandoned(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let maker = name
            .strip_prefix(prefix)
            .and_then(|rest| rest.split_once('-'));
        if maker.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            remove_tree(&entry.path());
        }
    }
}

/// Fails while a process is inside.
pub(crate) fn remove_tree(cgroup: &Path) -> bool {
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove_tree(&entry.path());
        }
    }
    fs::remove_dir(cgroup).is_ok() || !cgroup.exists()
}
