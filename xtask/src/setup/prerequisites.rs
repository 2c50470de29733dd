//! What set-up cannot get by itself. It is checked before anything slow, and one line mends it all.

use std::fs;

use anyhow::{Result, bail};
use dnsebpf_tests::workspace_dir;

use super::conda::{self, Environment};
use super::{ebpf, releases, rust};
use crate::cargo::cargo;
use crate::shell::git;

// These are only printed. The user decides whether to trust each project's installer.
const GET_LLVM: &str = "curl -L https://apt.llvm.org/llvm.sh | sudo bash -s";
const GET_MICROMAMBA: &str = r#""${SHELL}" <(curl -L https://micro.mamba.pm/install.sh)"#;

/// What is missing, each with the command that gets it.
#[derive(Default)]
pub struct Prerequisites(Vec<(String, String)>);

impl Prerequisites {
    pub fn conda_for(&mut self, environments: &[&Environment]) -> Result<()> {
        let is_needed = !environments.iter().all(|it| it.is_installed());
        if is_needed && conda::installer()?.is_none() {
            let problem =
                "some tools come from conda-forge, and there is no micromamba, mamba or conda";
            self.add(problem, GET_MICROMAMBA);
        }
        Ok(())
    }

    /// The commits from which the releases are built.
    pub fn history(&mut self) -> Result<()> {
        match releases::check_history() {
            Err(_) if is_shallow() => {
                let problem =
                    "the tests build each release from git history, and this clone is shallow";
                self.add(problem, "git fetch --unshallow");
                Ok(())
            }
            other => other,
        }
    }

    /// The Rust and the LLVM that the lints need.
    pub fn toolchain(&mut self) -> Result<()> {
        let recorded = fs::read_to_string(workspace_dir().join(crate::ebpf::VERSIONS))?;
        let wanted = recorded.split(' ').nth(1).unwrap_or_default();
        let found = rust::field("release: ")?;
        if found != wanted {
            self.add(
                &format!("the lints rebuild the eBPF objects with Rust {wanted}, and this is {found}"),
                &format!("rustup toolchain install {wanted} -c clippy,rustfmt && rustup override set {wanted}"),
            );
            return Ok(());
        }
        for (subcommand, component) in [("clippy", "clippy"), ("fmt", "rustfmt")] {
            let version = cargo().args([subcommand, "--version"]).output()?;
            if !version.status.success() {
                let command = format!("rustup component add {component}");
                self.add(&format!("the lints need {component}"), &command);
            }
        }
        let llvm = ebpf::llvm_version()?;
        if !ebpf::can_get_llvm(&llvm) {
            let problem = format!("the lints need LLVM {llvm}, and apt does not have it");
            self.add(&problem, &format!("{GET_LLVM} {llvm}"));
        }
        Ok(())
    }

    fn add(&mut self, problem: &str, command: &str) {
        self.0.push((problem.to_owned(), command.to_owned()));
    }

    pub fn require(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (problems, commands): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        bail!(
            "this machine is not ready:\n  - {}\nRun this line, and try again:\n\n{}\n",
            problems.join("\n  - "),
            commands.join(" && ")
        )
    }
}

fn is_shallow() -> bool {
    let output = git(workspace_dir())
        .args(["rev-parse", "--is-shallow-repository"])
        .output();
    output.is_ok_and(|output| output.stdout == b"true\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_mends_all_that_is_missing() {
        assert!(Prerequisites::default().require().is_ok());
        let mut missing = Prerequisites::default();
        missing.add("no left", "get left");
        missing.add("no right", "get right");
        let message = missing.require().unwrap_err().to_string();
        assert!(message.contains("  - no left\n  - no right\n"), "{message}");
        assert_eq!(message.lines().last(), Some("get left && get right"));
    }
}
