//! The further isolation that kubelet and containerd need, inside a sealed node: their own
//! processes, cgroups and host name, a read-only root, and no way to set a machine-wide sysctl.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::cgroups::Cgroups;
use crate::namespace::Namespace;
use crate::process::Process;
use crate::wait::wait_for;

/// Whatever happens to the test, the cluster ends after this long.
const LIFETIME_SECONDS: &str = "1800";
const NAMESPACES: [&str; 5] = ["--mount", "--pid", "--uts", "--ipc", "--cgroup"];

const REPLACE_SYS: &str = "
    mkdir /run/bpffs; mount --bind /sys/fs/bpf /run/bpffs
    while mountpoint -q /sys; do umount --lazy /sys; done
    mount -t sysfs sysfs /sys; mount -o remount,bind,ro /sys
    mount --move /run/bpffs /sys/fs/bpf
";

/// kubelet requires these six sysctl values, so it is shown plain files that hold them.
const LOCK_DOWN: &str = "
    mount -t tmpfs tmpfs /var/log; mount -t tmpfs tmpfs /dev/shm
    mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    mkdir /run/sysctl
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 \
        kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000
    do
        file=$(mktemp -p /run/sysctl); echo ${setting#*=} > $file
        mount --bind $file /proc/sys/${setting%=*}
    done
    mount -o remount,bind,ro /
    mount --make-rshared /
";

/// Shares the node's network, `/run`, `/var/lib`, `/etc` and bpffs. Dropping it ends every
/// process inside.
pub struct Sandbox {
    node: Namespace,
    init_pid: u32,
    // The fields are dropped in this order.
    _init: Process,
    cgroups: Cgroups,
}

impl Sandbox {
    pub fn new(node: &Namespace, hostname: &str) -> Self {
        let cgroups = Cgroups::create();
        let mut unshare = command_in(node, &cgroups, "unshare");
        unshare.args(NAMESPACES);
        unshare.args([
            "--fork",
            "--kill-child",
            "--mount-proc",
            "--propagation=private",
        ]);
        // Ignoring SIGCHLD reaps orphans, such as containerd's shims.
        unshare.args(["env", "--ignore-signal=CHLD", "sleep", LIFETIME_SECONDS]);
        let init = Process::spawn(unshare);
        let init_pid = wait_for("the sandbox's first process", || {
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", init.pid()));
            let pid: u32 = children.ok()?.trim().parse().ok()?;
            let program = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
            (program == "sleep\n").then_some(pid)
        });
        cgroups.move_to_leaf(&[init.pid(), init_pid]);
        let mount_cgroups = cgroups.mount_script();
        let sandbox = Self {
            node: node.clone(),
            init_pid,
            _init: init,
            cgroups,
        };
        let script = format!("hostname {hostname}{REPLACE_SYS}{mount_cgroups}{LOCK_DOWN}");
        super::output_of(sandbox.command("sh").args(["-ec", &script]));
        sandbox
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut nsenter = command_in(&self.node, &self.cgroups, "nsenter");
        nsenter.arg(format!("--target={}", self.init_pid));
        nsenter.args(NAMESPACES).arg("--").arg(program);
        nsenter
    }

    pub fn command_lines(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("/proc")).expect("the sandbox's processes");
        (entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok()))
            .map(|line| line.replace('\0', " "))
            .collect()
    }

    /// A path by which the test process reaches what is mounted at `path` inside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init_pid).into()
    }
}

#[allow(unsafe_code)]
fn command_in(node: &Namespace, cgroups: &Cgroups, program: &str) -> Command {
    let files = cgroups.procs_files();
    let mut command = node.command(program);
    // SAFETY: between fork and exec the closure only makes system calls.
    unsafe {
        command.pre_exec(move || files.iter().try_for_each(|mut file| file.write_all(b"0")));
    }
    command
}
