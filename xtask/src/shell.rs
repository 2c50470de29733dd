//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

/// sudo forgets a password after five minutes or more.
const SUDO_RENEWAL: Duration = Duration::from_secs(60);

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

/// Has sudo ask for its password now, and remember it until this process ends. A question after a
/// long build would time out with nobody there.
pub fn authenticate() -> Result<()> {
    if geteuid().is_root() {
        return Ok(());
    }
    let needs_root = "this needs root, or the right to run any command with sudo";
    as_root("true", &[]).run().context(needs_root)?;
    thread::spawn(|| {
        loop {
            thread::sleep(SUDO_RENEWAL);
            // If this fails, the next command that needs root asks again.
            let renew = ["--non-interactive", "true"];
            let _ = Command::new("sudo").args(renew).output();
        }
    });
    Ok(())
}

pub fn git(repository: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(repository);
    command
}

pub fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|dir| dir.join(program).is_file())
}
