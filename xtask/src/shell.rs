//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

pub trait Run {
    /// Runs to the end with inherited output, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// Does what [`Run::run`] does, but captures standard output and returns it.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let line = words.collect::<Vec<_>>().join(" ".as_ref());
        let line = line.display();
        let output = self
            .stdin(Stdio::inherit())
            .stderr(Stdio::inherit())
            .output();
        let output = output.with_context(|| format!("cannot start `{line}`"))?;
        ensure!(
            output.status.success(),
            "`{line}` failed: {}",
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A command that runs as root, through sudo if need be, with `variables` set.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, &OsStr)]) -> Command {
    let mut command = Command::new(if geteuid().is_root() { "env" } else { "sudo" });
    if !geteuid().is_root() {
        command.arg("env");
    }
    for (name, value) in variables {
        command.arg([name.as_ref(), *value].join("=".as_ref()));
    }
    command.arg(program);
    command
}

pub fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|dir| dir.join(program).is_file())
}
