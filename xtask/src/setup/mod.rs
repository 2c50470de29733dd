//! `cargo xtask setup`. Clients are installed; servers and kernels are only unpacked into the tools
//! directory, so that no service starts. Whatever is already there is left alone.

pub mod apparmor;
mod apt;
mod conda;
pub mod cross;
mod debian;
pub mod ebpf;
pub mod kernels;
mod prerequisites;
pub mod releases;
pub mod rust;
mod servers;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use dnsebpf_tests::tools_dir;

use crate::shell::authenticate;
use prerequisites::Prerequisites;

/// The packages that the harness needs to make a sealed node.
const NODE_PACKAGES: &[&str] = &["iproute2", "nftables"];

const TEST_PACKAGES: &[&str] = &[
    "bind9-dnsutils",
    "build-essential",
    "busybox-static",
    "conntrack",
    "cpio",
    "dnsperf",
    "ethtool",
    "git",
    "iptables",
    "libseccomp2",
    "musl-tools",
    "openssl",
    "util-linux",
    "xz-utils",
];

/// What a command uses, beyond the tools that every test has.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub root: bool,
    pub lints: bool,
    pub releases: bool,
    pub release_readers: bool,
}

/// Fails at once if the user has to do something first.
pub fn check(needs: Needs) -> Result<()> {
    if needs.root {
        authenticate()?;
    }
    let mut environments = vec![&conda::CLUSTER];
    environments.extend(needs.lints.then_some(&conda::LINTERS));
    environments.extend(needs.release_readers.then_some(&conda::RELEASE_READERS));
    let mut prerequisites = Prerequisites::default();
    prerequisites.conda_for(&environments)?;
    if needs.lints || needs.releases {
        prerequisites.history()?;
    }
    if needs.lints {
        prerequisites.toolchain()?;
    }
    prerequisites.require()
}

pub fn run() -> Result<()> {
    check(Needs {
        root: true,
        releases: true,
        ..Needs::default()
    })?;
    install_tools()?;
    for kernel in kernels::Kernel::AMD64 {
        kernel.install()?;
    }
    releases::build_all()
}

pub fn install_tools() -> Result<()> {
    fs::create_dir_all(tools_dir().join("bin"))?;
    apt::install(&[NODE_PACKAGES, TEST_PACKAGES].concat())?;
    servers::unpack()?;
    conda::CLUSTER.install()?;
    eprintln!("The tools are in {}", tools_dir().display());
    Ok(())
}

pub fn for_sealed_node() -> Result<()> {
    authenticate()?;
    apt::install(NODE_PACKAGES)
}

pub fn for_lints() -> Result<()> {
    ebpf::install_llvm()?;
    conda::LINTERS.install()
}

pub fn for_dist() -> Result<()> {
    cross::install_compiler()?;
    apt::install(&["qemu-user"])
}

pub fn for_dist_suite() -> Result<()> {
    for_dist()?;
    servers::unpack_self_contained("docker-registry", &["usr/bin/docker-registry"])?;
    conda::RELEASE_READERS.install()
}

fn is_tool_present(name: &str) -> bool {
    tools_dir().join("bin").join(name).exists()
}

/// Links `bin/NAME` to a program given relative to the tools directory.
fn link_tool(name: &str, program: &Path) -> Result<()> {
    let link = tools_dir().join("bin").join(name);
    let _ = fs::remove_file(&link);
    symlink(Path::new("..").join(program), &link)?;
    fs::metadata(&link).with_context(|| format!("{} is missing", program.display()))?;
    Ok(())
}
