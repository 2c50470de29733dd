//! Building with cargo, and running what it built.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::{tools_dir, workspace_dir};
use serde_json::Value;

use crate::architecture::Architecture;
use crate::setup::cross;
use crate::shell::{Run, as_root};

/// Every crate that is built for the host.
pub const HOST_CRATES: [&str; 3] = ["--workspace", "--exclude", "dnsebpf-ebpf"];

pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
    pub package_dir: PathBuf,
    pub is_test: bool,
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace_dir());
    // `cargo run` set these for xtask; build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// Shares the workspace's builds of the dependencies, but leaves its results in `target`.
pub fn cargo_apart(target: &Path) -> Command {
    let mut command = cargo();
    command
        .env("CARGO_TARGET_DIR", target)
        .env("CARGO_BUILD_BUILD_DIR", workspace_dir().join("target"));
    command
}

/// Builds `dnsebpf`, statically linked so that it also runs in an image or a guest.
pub fn build_dnsebpf(profile: &str) -> Result<PathBuf> {
    build_dnsebpf_with(cargo(), profile)
}

/// Does what [`build_dnsebpf`] does, for either architecture.
pub fn build_dnsebpf_for(
    cargo: Command,
    architecture: Architecture,
    profile: &str,
) -> Result<PathBuf> {
    match architecture {
        Architecture::Amd64 => build_dnsebpf_with(cargo, profile),
        Architecture::Arm64 => last_path(build_for_arm64(cargo, "build", &dnsebpf_in(profile))?),
    }
}

/// Does what [`build_dnsebpf`] does, in the workspace where `cargo` runs.
pub fn build_dnsebpf_with(mut cargo: Command, profile: &str) -> Result<PathBuf> {
    let static_link = ["--", "-C", "target-feature=+crt-static"];
    let args = [&dnsebpf_in(profile)[..], &static_link].concat();
    last_path(executables(cargo.arg("rustc"), &args)?)
}

fn dnsebpf_in(profile: &str) -> [&str; 4] {
    ["--package=dnsebpf", "--bin=dnsebpf", "--profile", profile]
}

/// Returns `$DNSEBPF_BIN` if it is set, and otherwise builds the binary.
pub fn binary_under_test(profile: &str) -> Result<PathBuf> {
    binary_under_test_for(Architecture::Amd64, profile)
}

/// Does what [`binary_under_test`] does. For arm64 the variable is `$DNSEBPF_BIN_ARM64`.
pub fn binary_under_test_for(architecture: Architecture, profile: &str) -> Result<PathBuf> {
    let variable = match architecture {
        Architecture::Amd64 => "DNSEBPF_BIN",
        Architecture::Arm64 => "DNSEBPF_BIN_ARM64",
    };
    let Some(path) = env::var_os(variable) else {
        return build_dnsebpf_for(cargo(), architecture, profile);
    };
    let path = workspace_dir().join(path);
    ensure!(
        path.is_file(),
        "{variable} names {}, which is not a file",
        path.display()
    );
    Ok(path)
}

pub fn build_one(subcommand: &str, args: &[&str]) -> Result<PathBuf> {
    last_path(build(subcommand, args)?)
}

fn last_path(mut built: Vec<Executable>) -> Result<PathBuf> {
    Ok(built.pop().context("cargo built no executable")?.path)
}

pub fn build(subcommand: &str, args: &[&str]) -> Result<Vec<Executable>> {
    executables(cargo().arg(subcommand), args)
}

/// Does what [`build`] does. What it builds is statically linked.
pub fn build_for_arm64(
    mut cargo: Command,
    subcommand: &str,
    args: &[&str],
) -> Result<Vec<Executable>> {
    cross::target_arm64(cargo.arg(subcommand))?;
    executables(&mut cargo, args)
}

fn executables(cargo: &mut Command, args: &[&str]) -> Result<Vec<Executable>> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .args(args)
        .read()?;
    let executable = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            name: message["target"]["name"].as_str()?.to_owned(),
            path: message["executable"].as_str()?.into(),
            package_dir: Path::new(message["manifest_path"].as_str()?)
                .parent()?
                .into(),
            is_test: message["profile"]["test"].as_bool()?,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// Runs `program` as root, telling the harness in it where `binary` and this user's tools are.
pub fn with_harness(program: &Path, binary: &Path) -> Command {
    // sudo empties the environment.
    let is_for_tests = |name: &str| name.starts_with("DNSEBPF_") || name == "RUST_BACKTRACE";
    let inherited =
        env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let mut variables: BTreeMap<_, _> = inherited.filter(|(name, _)| is_for_tests(name)).collect();
    variables.insert("DNSEBPF_BIN".into(), binary.into());
    variables.insert("DNSEBPF_TOOLS".into(), tools_dir().into());
    let variables = variables.iter().map(|(name, value)| (&**name, &**value));
    as_root(program, &Vec::from_iter(variables))
}

/// Runs `xtask` as root, with this process's arguments and `--built`.
pub fn rerun_as_root(xtask: &Path, binary: &Path) -> Result<()> {
    with_harness(xtask, binary)
        .args(env::args_os().skip(1))
        .arg("--built")
        .run()
}

/// The compiler flags that keep this machine's directories out of what is built. `library` is the
/// standard library's source.
pub fn remap_path_flags(library: &Path) -> Result<Vec<String>> {
    let mut prefixes = vec![
        (workspace_dir().to_owned(), "."),
        (library.to_owned(), "library"),
    ];
    for registry in registries()? {
        prefixes.push((registry, "crates"));
    }
    let flag = |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(prefixes.into_iter().map(flag).collect())
}

/// Returns the directories that hold the crates from registries. Asking cargo also makes it unpack
/// them, so the result is the same on a machine that has built nothing yet.
fn registries() -> Result<BTreeSet<PathBuf>> {
    let metadata = cargo()
        .args(["metadata", "--format-version=1", "--locked"])
        .arg("--filter-platform=host-tuple")
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let packages = metadata["packages"].as_array().context("no packages")?;
    let registry = |package: &Value| {
        let manifest = Path::new(package["manifest_path"].as_str()?);
        Some(manifest.parent()?.parent()?.to_owned())
    };
    let downloaded = packages
        .iter()
        .filter(|package| !package["source"].is_null());
    Ok(downloaded.filter_map(registry).collect())
}
