//! Programs that Debian lacks, from conda-forge.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use dnsebpf_tests::tools_dir;

use super::{apt, is_tool_present, link_tool};
use crate::shell::{Run, is_on_path};

/// Packages that are installed together, each with the programs that are taken from it.
pub struct Environment {
    directory: &'static str,
    packages: &'static [(&'static str, &'static [&'static str])],
}

pub const CLUSTER: Environment = Environment {
    directory: "conda",
    packages: &[
        ("coredns=1.8.4", &["coredns"]),
        ("etcd", &["etcd"]),
        ("kubernetes-client=1.34.3", &["kubectl"]),
        ("kubernetes-helm", &["helm"]),
        ("kubernetes-node=1.34.3", &["kube-proxy", "kubelet"]),
        (
            "kubernetes-server=1.34.3",
            &[
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
            ],
        ),
    ],
};

pub const LINTERS: Environment = Environment {
    directory: "conda-linters",
    packages: &[
        ("actionlint=1.7", &["actionlint"]),
        ("cargo-deny=0.19", &["cargo-deny"]),
        ("shellcheck=0.11", &["shellcheck"]),
    ],
};

pub const RELEASE_READERS: Environment = Environment {
    directory: "conda-release-readers",
    packages: &[("skopeo", &["skopeo"]), ("syft", &["syft"])],
};

impl Environment {
    pub fn is_installed(&self) -> bool {
        self.programs().all(is_tool_present)
    }

    pub fn install(&self) -> Result<()> {
        if self.is_installed() {
            return Ok(());
        }
        let packages: Vec<_> = self.packages.iter().map(|(package, _)| *package).collect();
        create_environment(&tools_dir().join(self.directory), &packages)?;
        let bin = Path::new(self.directory).join("bin");
        (self.programs()).try_for_each(|program| link_tool(program, &bin.join(program)))
    }

    fn programs(&self) -> impl Iterator<Item = &'static str> {
        let programs = self.packages.iter().flat_map(|(_, programs)| *programs);
        programs.copied()
    }
}

pub fn create_environment(prefix: &Path, packages: &[&str]) -> Result<()> {
    let installer = installer()?.context("none of micromamba, mamba and conda is on PATH")?;
    Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()
}

/// Finds a program that installs from conda-forge, or installs one if apt has it.
pub fn installer() -> Result<Option<PathBuf>> {
    let names = ["micromamba", "mamba", "conda"].into_iter();
    let on_path = names.filter(|name| is_on_path(name)).map(PathBuf::from);
    // Their installers define a shell function and these variables, and may leave PATH alone.
    let named = ["MAMBA_EXE", "CONDA_EXE"].map(|name| env::var_os(name).map(PathBuf::from));
    let just_installed = env::home_dir().map(|home| home.join(".local/bin/micromamba"));
    let elsewhere = named.into_iter().chain([just_installed]).flatten();
    let found = on_path.chain(elsewhere.filter(|it| it.is_file())).next();
    if found.is_some() || !apt::is_available("micromamba") {
        return Ok(found);
    }
    apt::install(&["micromamba"])?;
    Ok(Some("micromamba".into()))
}
