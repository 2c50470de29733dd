//! Building with cargo, and running what it built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use dnsebpf_tests::{tools_dir, workspace_dir};
use serde_json::Value;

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

/// Builds `dnsebpf`, statically linked so that it also runs in an image or a guest.
pub fn build_dnsebpf(profile: &str) -> Result<PathBuf> {
    build_dnsebpf_with(cargo(), profile)
}

/// Does what [`build_dnsebpf`] does, in the workspace where `cargo` runs.
pub fn build_dnsebpf_with(cargo: Command, profile: &str) -> Result<PathBuf> {
    let args = [
        "--package",
        "dnsebpf",
        "--bin",
        "dnsebpf",
        "--profile",
        profile,
    ];
    let static_link = ["--", "-C", "target-feature=+crt-static"];
    last_path(build_with(
        cargo,
        "rustc",
        &[&args[..], &static_link].concat(),
    )?)
}

/// Returns `$DNSEBPF_BIN` if it is set, and otherwise builds the binary.
pub fn binary_under_test(profile: &str) -> Result<PathBuf> {
    match env::var_os("DNSEBPF_BIN") {
        Some(_) => Ok(dnsebpf_tests::binary()),
        None => build_dnsebpf(profile),
    }
}

pub fn build_one(subcommand: &str, args: &[&str]) -> Result<PathBuf> {
    last_path(build(subcommand, args)?)
}

fn last_path(mut built: Vec<Executable>) -> Result<PathBuf> {
    Ok(built.pop().context("cargo built no executable")?.path)
}

pub fn build(subcommand: &str, args: &[&str]) -> Result<Vec<Executable>> {
    build_with(cargo(), subcommand, args)
}

fn build_with(mut cargo: Command, subcommand: &str, args: &[&str]) -> Result<Vec<Executable>> {
    let messages = cargo
        .args([subcommand, "--message-format=json-render-diagnostics"])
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
    let tools = tools_dir();
    let variables = [
        ("DNSEBPF_BIN", binary.as_os_str()),
        ("DNSEBPF_TOOLS", tools.as_os_str()),
    ];
    as_root(program, &variables)
}
