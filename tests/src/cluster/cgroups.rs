//! Child cgroups that hold a cluster, so that kubelet's own land below them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{process, thread};

use crate::cgroup::{ROOT, remove_abandoned, remove_tree, unified_mount_point};
use crate::wait::wait_until;

const PREFIX: &str = "dnsebpf-cluster-";

/// One new cgroup in each hierarchy. Dropping it removes them, once their processes have ended.
pub struct Cgroups(Vec<Hierarchy>);

struct Hierarchy {
    /// The list that /proc/self/cgroup gives, which is empty for version 2.
    controllers: String,
    mount_point: PathBuf,
    ours: PathBuf,
}

impl Cgroups {
    pub fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "{PREFIX}{}-{}",
            process::id(),
            MADE.fetch_add(1, Ordering::Relaxed)
        );
        let mut cgroups = Self(Vec::new());
        for line in fs::read_to_string("/proc/self/cgroup")
            .expect("cgroups")
            .lines()
        {
            let [_, controllers, current] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                panic!("unexpected line in /proc/self/cgroup: {line}");
            };
            let (mount_point, parent) = if controllers.is_empty() {
                // Version 2 gives no controller to the children of a cgroup that has processes.
                (unified_mount_point(), "")
            } else {
                (
                    Path::new(ROOT).join(controllers.trim_start_matches("name=")),
                    current,
                )
            };
            let parent = mount_point.join(parent.trim_start_matches('/'));
            remove_abandoned(&parent, PREFIX);
            let ours = parent.join(&name);
            fs::create_dir(&ours).unwrap_or_else(|error| panic!("{}: {error}", ours.display()));
            let controllers = controllers.to_owned();
            cgroups.0.push(Hierarchy {
                controllers,
                mount_point,
                ours: ours.clone(),
            });
            if line.contains("cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    let inherited = fs::read(parent.join(file)).expect("the parent's cpuset");
                    fs::write(ours.join(file), inherited).expect("copy the cpuset");
                }
            }
        }
        cgroups
    }

    /// The files to which a process writes `0` to join.
    pub fn procs_files(&self) -> Vec<fs::File> {
        let open = |hierarchy: &Hierarchy| {
            let leaf = hierarchy.leaf().filter(|leaf| leaf.exists());
            let procs = leaf
                .as_ref()
                .unwrap_or(&hierarchy.ours)
                .join("cgroup.procs");
            fs::OpenOptions::new()
                .write(true)
                .open(procs)
                .expect("open cgroup.procs")
        };
        self.0.iter().map(open).collect()
    }

    /// Moves the processes of our version 2 cgroup into a child, so that kubelet can enable
    /// controllers for the cgroups below it.
    pub fn move_to_leaf(&self, pids: &[u32]) {
        for leaf in self.0.iter().filter_map(Hierarchy::leaf) {
            fs::create_dir(&leaf).expect("create the leaf");
            for pid in pids {
                fs::write(leaf.join("cgroup.procs"), pid.to_string()).expect("move to the leaf");
            }
        }
    }

    /// Mounts the same hierarchies again. In a cgroup namespace they then show our cgroups alone.
    pub fn mount_script(&self) -> String {
        let mut script = format!("mount -t tmpfs tmpfs {ROOT}\n");
        for Hierarchy {
            controllers,
            mount_point,
            ..
        } in &self.0
        {
            let kind = match controllers.as_str() {
                "" => "cgroup2".to_owned(),
                named if named.starts_with("name=") => format!("cgroup -o none,{named}"),
                controllers => format!("cgroup -o {controllers}"),
            };
            let at = mount_point.display();
            script += &format!("mkdir -p {at}; mount -t {kind} cgroup {at}\n");
        }
        script
    }
}

impl Hierarchy {
    fn leaf(&self) -> Option<PathBuf> {
        self.controllers.is_empty().then(|| self.ours.join("node"))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        let remove_all = || self.0.iter().all(|hierarchy| remove_tree(&hierarchy.ours));
        // On a thread of its own, a second panic cannot abort a failing test.
        let waited = thread::scope(|scope| {
            scope
                .spawn(|| wait_until("the cluster's cgroups to empty", remove_all))
                .join()
        });
        assert!(
            waited.is_ok() || thread::panicking(),
            "cgroups were left behind"
        );
    }
}
