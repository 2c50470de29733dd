//! The tools that compile the eBPF programs. Building the daemon does not need them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use dnsebpf_tests::tools_dir;

use super::{apt, rust};
use crate::cargo::cargo;
use crate::shell::Run;

const LINKER_VERSION: &str = "0.13.0";

pub struct Toolchain {
    pub linker: PathBuf,
    pub nm: PathBuf,
    pub objcopy: PathBuf,
    /// The source of `core`, which has no prebuilt form for BPF.
    pub library: PathBuf,
    /// The versions of the tools that decide the bytes of an object, one on each line.
    pub versions: String,
}

impl Toolchain {
    /// Installs the tools that are missing.
    pub fn install() -> Result<Self> {
        let (llvm, llvm_bin) = install_llvm()?;
        let llvm_config = llvm_bin.join("llvm-config");
        let llvm_release = Command::new(llvm_config).arg("--version").read()?;
        Ok(Self {
            versions: format!(
                "rustc {} on {}\nbpf-linker {LINKER_VERSION} with LLVM {}\n",
                rust::field("release: ")?,
                rust::field("host: ")?,
                llvm_release.trim()
            ),
            linker: linker(&llvm, &llvm_bin)?,
            nm: llvm_bin.join("llvm-nm"),
            objcopy: llvm_bin.join("llvm-objcopy"),
            library: rust::library()?,
        })
    }
}

/// LLVM's major version. The linker reads rustc's bitcode, so their LLVMs must match.
pub fn llvm_version() -> Result<String> {
    let version = rust::field("LLVM version: ")?;
    Ok(version.split('.').next().unwrap_or_default().to_owned())
}

fn llvm_programs(llvm: &str) -> PathBuf {
    format!("/usr/lib/llvm-{llvm}/bin").into()
}

pub fn can_get_llvm(llvm: &str) -> bool {
    llvm_programs(llvm).join("llvm-config").exists()
        || apt::is_available(&format!("llvm-{llvm}-dev"))
}

/// Returns LLVM's major version, and the directory of its programs.
pub fn install_llvm() -> Result<(String, PathBuf)> {
    let llvm = llvm_version()?;
    ensure!(
        can_get_llvm(&llvm),
        "rustc uses LLVM {llvm}, and apt has no llvm-{llvm}-dev; add the LLVM project's apt repository"
    );
    apt::install(&[&format!("llvm-{llvm}-dev"), &format!("libpolly-{llvm}-dev")])?;
    let programs = llvm_programs(&llvm);
    Ok((llvm, programs))
}

fn linker(llvm: &str, llvm_bin: &Path) -> Result<PathBuf> {
    let root = tools_dir().join(format!("bpf-linker-{LINKER_VERSION}-llvm-{llvm}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        let path = env::var_os("PATH").unwrap_or_default();
        cargo()
            .args([
                "install",
                "bpf-linker",
                "--version",
                LINKER_VERSION,
                "--locked",
                "--debug",
                "--no-default-features",
            ])
            .args(["--features", &format!("llvm-{llvm}"), "--root"])
            .arg(&root)
            .env(
                "PATH",
                env::join_paths([llvm_bin.into()].into_iter().chain(env::split_paths(&path)))?,
            )
            .run()?;
    }
    Ok(linker)
}
