//! `cargo xtask build-ebpf`: rewrites the object that the daemon embeds.
//!
//! A digest of the object and its sources is kept beside it, so that telling whether it is stale
//! needs no toolchain.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::workspace_dir;
use sha2::{Digest, Sha256};

use crate::cargo::cargo;
use crate::setup::ebpf::Toolchain;
use crate::shell::Run;

const OBJECT: &str = "dnsebpf/bpf/dnsebpf.o";
const DIGEST: &str = "dnsebpf/bpf/dnsebpf.digest";
const SOURCES: [&str; 2] = ["dnsebpf-common/src", "dnsebpf-ebpf/src"];
const TARGET: &str = "bpfel-unknown-none";
const FLAGS: [&str; 3] = [
    "-Clink-arg=--btf",
    // Linux 5.15 has v3's instructions, and not v4's.
    "-Ctarget-cpu=v3",
    // Or each word of a packet would be read as eight bytes. x86-64 and arm64 kernels allow it.
    "-Clink-arg=--cpu-features=+allows-misaligned-mem-access",
];

#[derive(clap::Args)]
pub struct Args {
    /// Build nothing, and fail if the object is older than its sources
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.check { check() } else { build() }
}

pub fn check() -> Result<()> {
    let recorded = fs::read_to_string(workspace_dir().join(DIGEST)).unwrap_or_default();
    ensure!(
        recorded.trim() == digest()?,
        "{OBJECT} is stale: run `cargo xtask build-ebpf`"
    );
    Ok(())
}

fn build() -> Result<()> {
    let toolchain = Toolchain::install()?;
    let target_dir = workspace_dir().join("target");
    let mut flags: Vec<String> = FLAGS.map(Into::into).into();
    flags.push(format!("-Clinker={}", toolchain.linker.display()));
    // BTF names each source file, and must not depend on where it was built.
    let mut prefixes = vec![
        (workspace_dir().to_owned(), "."),
        (toolchain.library.clone(), "library"),
    ];
    prefixes.extend(
        registries()
            .into_iter()
            .map(|registry| (registry, "crates")),
    );
    flags.extend(
        prefixes
            .iter()
            .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );
    cargo()
        .args([
            "build",
            "--locked",
            "--package=dnsebpf-ebpf",
            "--profile=bpf",
            "-Zbuild-std=core",
        ])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", "1")
        // The only way to name a rust-src outside the toolchain's own directory.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library)
        .run()?;
    Command::new(&toolchain.objcopy)
        .arg("--strip-debug")
        .arg(target_dir.join(TARGET).join("bpf/dnsebpf-ebpf"))
        .arg(workspace_dir().join(OBJECT))
        .run()?;
    fs::set_permissions(
        workspace_dir().join(OBJECT),
        std::os::unix::fs::PermissionsExt::from_mode(0o644),
    )?;
    fs::write(workspace_dir().join(DIGEST), digest()? + "\n")?;
    println!("Wrote {OBJECT}");
    Ok(())
}

fn registries() -> Vec<PathBuf> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    let entries = home.and_then(|home| fs::read_dir(home.join("registry/src")).ok());
    entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

fn digest() -> Result<String> {
    let mut files = vec![PathBuf::from(OBJECT)];
    for directory in SOURCES {
        list_files(directory.as_ref(), &mut files)?;
    }
    files.sort();
    let mut digest = Sha256::new_with_prefix(FLAGS.concat());
    for file in files {
        let contents = fs::read(workspace_dir().join(&file))
            .with_context(|| format!("cannot read {}", file.display()))?;
        digest.update(format!("{} {}\n", file.display(), contents.len()));
        digest.update(contents);
    }
    Ok(format!("{:x}", digest.finalize()))
}

fn list_files(directory: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(workspace_dir().join(directory))? {
        let entry = entry?;
        let path = directory.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list_files(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(())
}
