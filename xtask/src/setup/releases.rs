//! Building released versions from git history. Only the results are kept, in the tools directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::{RELEASES, Release, workspace_dir};
use tempfile::TempDir;

use crate::cargo::{self, cargo};
use crate::public_api;
use crate::shell::{Run, git};

/// Makes what the tests need of each release: its binary, and the list of its public paths.
pub fn build_all() -> Result<()> {
    for &release in RELEASES {
        // The tests and the lints run at once, and both call this.
        fs::create_dir_all(release.dir())?;
        let directory = fs::File::open(release.dir())?;
        directory.lock()?;
        let binary = release.binary_path(Release::TEST_PROFILE);
        let paths = public_paths_file(release);
        if binary.exists() && paths.exists() {
            continue;
        }
        let source = Source::extract(release)?;
        if !binary.exists() {
            source.build_binary(Release::TEST_PROFILE)?;
        }
        if !paths.exists() {
            source.list_public_paths()?;
        }
    }
    Ok(())
}

/// Fails if a release is yet to be built, and its commit is not in this clone.
pub fn check_history() -> Result<()> {
    let is_built = |release: &Release| {
        release.binary_path(Release::TEST_PROFILE).exists() && public_paths_file(*release).exists()
    };
    let mut unbuilt = RELEASES.iter().filter(|release| !is_built(release));
    unbuilt.try_for_each(|&release| require_commit(workspace_dir(), release))
}

/// Returns the release's binary in a cargo profile, and builds it first if it is missing.
pub fn binary(release: Release, profile: &str) -> Result<PathBuf> {
    let binary = release.binary_path(profile);
    if !binary.exists() {
        Source::extract(release)?.build_binary(profile)?;
    }
    Ok(binary)
}

/// The file that lists the release's public Rust paths, one on each line. Raise the number in its
/// name when `public_api` learns to find more, so that no machine keeps a shorter list.
pub fn public_paths_file(release: Release) -> PathBuf {
    release.dir().join("public-paths-1.txt")
}

/// A temporary copy of a release's files. Each result is renamed into place when it is complete,
/// so an interrupted build is never mistaken for a finished one.
struct Source {
    release: Release,
    dir: TempDir,
}

impl Source {
    fn extract(release: Release) -> Result<Self> {
        require_commit(workspace_dir(), release)?;
        eprintln!("Building release {release}, which takes a few minutes and is done once");
        fs::create_dir_all(release.dir())?;
        let dir = tempfile::tempdir_in(release.dir())?;
        let archive = dir.path().join("source.tar");
        git(workspace_dir())
            .args(["archive", "--output"])
            .arg(&archive)
            .arg(release.commit())
            .run()?;
        Command::new("tar")
            .args(["--extract", "--no-same-owner", "--file"])
            .arg(&archive)
            .current_dir(&dir)
            .run()?;
        Ok(Self { release, dir })
    }

    /// The build shares no directory with the workspace's, where cargo could take today's crates
    /// for the release's: they have the same names, versions and relative paths.
    fn cargo(&self) -> Command {
        let target = self.dir.path().join("target");
        let mut command = cargo();
        command
            .current_dir(&self.dir)
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_BUILD_BUILD_DIR", &target)
            .env("CARGO_INCREMENTAL", "0")
            .arg("--locked");
        command
    }

    fn build_binary(&self, profile: &str) -> Result<()> {
        let built = cargo::build_dnsebpf_with(self.cargo(), profile)?;
        keep(&built, &self.release.binary_path(profile))
    }

    fn list_public_paths(&self) -> Result<()> {
        let packages = public_api::CRATES.map(|name| ["--package", name]);
        let paths = public_api::list(|| self.cargo(), packages.as_flattened())?;
        let list = self.dir.path().join("public-paths.txt");
        fs::write(&list, Vec::from_iter(paths).join("\n") + "\n")?;
        keep(&list, &public_paths_file(self.release))
    }
}

fn keep(result: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination.parent().context("a file has a directory")?)?;
    fs::rename(result, destination)
        .with_context(|| format!("cannot write {}", destination.display()))
}

fn require_commit(repository: &Path, release: Release) -> Result<()> {
    let found = git(repository)
        .args(["cat-file", "-e", release.commit()])
        .output()
        .context("cannot start git")?;
    ensure!(
        found.status.success(),
        "the tests build release {release} from git history, and {} does not have that commit. \
         In a shallow clone, run `git fetch --unshallow`; in GitHub Actions, give the checkout \
         step `fetch-depth: 0`.\n{}",
        repository.display(),
        String::from_utf8_lossy(&found.stderr)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_without_the_release_is_told_how_to_get_it() {
        let clone = tempfile::tempdir().unwrap();
        git(clone.path()).args(["init", "--quiet"]).run().unwrap();
        let error = require_commit(clone.path(), Release::latest()).unwrap_err();
        assert!(
            error.to_string().contains("git fetch --unshallow"),
            "{error}"
        );
    }
}
