//! What this process may do, and trying something with only the privileges of the chart's pod.

#![allow(unsafe_code)]

use std::{fmt, fs, io, panic, thread};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;

use super::memlock;

const NET_BIND_SERVICE: u64 = 1 << 10;
const NET_ADMIN: u64 = 1 << 12;
const SYS_ADMIN: u64 = 1 << 21;
const SYS_RESOURCE: u64 = 1 << 24;
const PERFMON: u64 = 1 << 38;
const BPF: u64 = 1 << 39;

/// The default profiles of containerd, CRI-O and Docker.
const RUNTIME_PROFILES: [&str; 3] = [
    "cri-containerd.apparmor.d",
    "crio-default",
    "docker-default",
];
const APPARMOR_PROFILE: &str = "/proc/thread-self/attr/apparmor/current";

/// The values of the chart's `privileges`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "camelCase")]
pub enum Privileges {
    SysAdmin,
    UserNamespace,
}

impl Privileges {
    /// The chart's default comes first.
    pub const ALL: [Self; 2] = [Self::SysAdmin, Self::UserNamespace];

    /// Those that it needs on every kernel.
    fn capabilities(self) -> u64 {
        match self {
            Self::SysAdmin => NET_ADMIN | SYS_ADMIN | NET_BIND_SERVICE,
            Self::UserNamespace => NET_ADMIN | BPF | PERFMON,
        }
    }

    /// Whether a trial keeps SYS_RESOURCE, which only Linux 5.10 needs. The chart gives it under
    /// `sysAdmin`, and a process with just that more than the other value is in a pod that was given it.
    fn keeps_sys_resource(self) -> bool {
        let held = effective_capabilities().unwrap_or_default();
        match self {
            Self::SysAdmin => held & SYS_RESOURCE != 0,
            Self::UserNamespace => held == self.capabilities() | SYS_RESOURCE,
        }
    }

    /// Those that a trial runs with.
    pub fn capability_names(self) -> &'static str {
        match (self, self.keeps_sys_resource()) {
            (Self::SysAdmin, true) => "NET_ADMIN, SYS_ADMIN, NET_BIND_SERVICE and SYS_RESOURCE",
            (Self::SysAdmin, false) => "NET_ADMIN, SYS_ADMIN and NET_BIND_SERVICE",
            (Self::UserNamespace, true) => "NET_ADMIN, BPF, PERFMON and SYS_RESOURCE",
            (Self::UserNamespace, false) => "NET_ADMIN, BPF and PERFMON",
        }
    }

    pub fn are_held(self) -> bool {
        effective_capabilities().is_some_and(|held| self.capabilities() & !held == 0)
    }

    /// Runs `work` on a thread that has only these capabilities, and the container runtime's
    /// AppArmor profile if the node has loaded one.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let extra = if self.keeps_sys_resource() {
            SYS_RESOURCE
        } else {
            0
        };
        let kept = self.capabilities() | extra;
        let confined = || {
            // This fails where there is no such profile, and where we have a profile already.
            let enter = |name| fs::write(APPARMOR_PROFILE, format!("changeprofile {name}")).is_ok();
            let _ = RUNTIME_PROFILES.into_iter().any(enter);
            keep_only(kept).context("cannot drop capabilities")?;
            Ok(work())
        };
        let joined = memlock::restoring(|| thread::scope(|scope| scope.spawn(confined).join()));
        joined.unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

impl fmt::Display for Privileges {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::SysAdmin => "sysAdmin",
            Self::UserNamespace => "userNamespace",
        })
    }
}

/// Names the missing capabilities. The kernel itself would report only an obscure verifier error.
pub fn check_capabilities() -> Result<()> {
    let Some(held) = effective_capabilities() else {
        return Ok(());
    };
    let needed = [
        ("CAP_NET_ADMIN", NET_ADMIN),
        ("CAP_BPF", BPF | SYS_ADMIN),
        ("CAP_PERFMON", PERFMON | SYS_ADMIN),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(_, any)| held & any == 0)
        .map(|(name, _)| *name)
        .collect();
    if !missing.is_empty() {
        bail!(
            "missing {}: run as root, or add NET_ADMIN, BPF and PERFMON to the container's \
             securityContext.capabilities; --dataplane off runs without them",
            missing.join(" and ")
        );
    }
    Ok(())
}

/// The AppArmor profile that confines this thread, with its mode.
pub fn apparmor_profile() -> Option<String> {
    read_label(APPARMOR_PROFILE).filter(|profile| profile != "unconfined")
}

pub fn has_seccomp_filter() -> bool {
    status_field("Seccomp:").is_some_and(|mode| mode != "0")
}

/// What to do when root is denied a pin. SELinux gives each pod a level of its own by default.
pub(super) fn remedy_for_denial() -> String {
    let label = read_label("/proc/thread-self/attr/current");
    let label = label.map_or_else(String::new, |label| format!("; this one runs as {label}"));
    format!(
        "Under SELinux, give every pod the type spc_t and the level s0, as the chart's \
         seLinuxOptions does{label}"
    )
}

fn read_label(path: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim_end_matches(['\n', '\0']).to_owned())
}

fn effective_capabilities() -> Option<u64> {
    u64::from_str_radix(&status_field("CapEff:")?, 16).ok()
}

fn status_field(name: &str) -> Option<String> {
    let status = fs::read_to_string("/proc/thread-self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().to_owned())
}

/// Drops this thread's other capabilities for good.
fn keep_only(capabilities: u64) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const THIS_THREAD: u32 = 0;
    let mut header = [VERSION_3, THIS_THREAD];
    // Each half of the bits has an effective, a permitted and an inheritable word.
    let sets = [capabilities as u32, (capabilities >> 32) as u32].map(|half| [half, half, 0]);
    // SAFETY: both arrays have the layout that this version takes, and outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
    Ok(())
}
