//! The checks of `cargo xtask test lint`.

use std::fs;
use std::process::Command;

use anyhow::Result;
use dnsebpf_tests::{tool, workspace_dir};

use super::selection::test_names;
use super::summary::Summary;
use super::{FUZZ_SUITE, FUZZ_WORKSPACE};
use crate::cargo::{HOST_CRATES, cargo};
use crate::setup::releases;
use crate::shell::Run;

pub fn run(summary: &mut Summary) {
    summary.step("releases' builds", releases::build_all);
    summary.step("format", || cargo().args(["fmt", "--all", "--check"]).run());
    summary.step("clippy", || {
        let strict = ["--all-targets", "--locked", "--", "--deny", "warnings"];
        cargo().args(["clippy", "--workspace"]).args(strict).run()
    });
    summary.step("licences and sources", check_dependencies);
    summary.step("workflows", check_workflows);
    summary.step("public Rust API", crate::public_api::check);
    summary.step("fuzz targets", || {
        cargo()
            .args(["fmt", "--check"])
            .args(FUZZ_WORKSPACE)
            .run()?;
        // `--all-targets` would also build the unit tests of the modules that it includes by path.
        let targets = ["--bins", "--test", FUZZ_SUITE];
        let strict = ["--locked", "--", "--deny", "warnings"];
        cargo()
            .arg("clippy")
            .args(FUZZ_WORKSPACE)
            .args(targets)
            .args(strict)
            .run()
    });
    summary.step("clippy for BPF", crate::ebpf::clippy);
    summary.step("committed eBPF objects", crate::ebpf::check);
    let mut ignored = Vec::new();
    summary.step("documentation examples", || {
        ignored = test_names(&doc_tests().args(["--", "--list", "--ignored"]).read()?);
        doc_tests().run()
    });
    for example in ignored {
        summary.skip("documentation examples", &example);
    }
}

fn check_dependencies() -> Result<()> {
    // cargo-deny reads the crates of every platform, and is given no network to fetch them.
    cargo().args(["fetch", "--locked"]).run()?;
    Command::new(tool("cargo-deny"))
        .args(["--workspace", "--frozen", "check", "licenses", "sources"])
        .current_dir(workspace_dir())
        .run()
}

fn check_workflows() -> Result<()> {
    // Left to find the files, actionlint would need a git repository.
    let workflows = fs::read_dir(workspace_dir().join(".github/workflows"))?;
    let workflows = workflows.map(|entry| Ok(entry?.path()));
    Command::new(tool("actionlint"))
        .arg("-shellcheck")
        .arg(tool("shellcheck"))
        .args(workflows.collect::<Result<Vec<_>>>()?)
        .current_dir(workspace_dir())
        .run()
}

fn doc_tests() -> Command {
    let mut command = cargo();
    command.args(["test", "--doc"]).args(HOST_CRATES);
    command
}
