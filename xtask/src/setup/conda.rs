//! Programs that Debian lacks, from conda-forge.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use dnsebpf_tests::tools_dir;

use super::{apt, is_tool_present, link_tool};
use crate::shell::{Run, is_on_path};

/// The CoreDNS that the tests and the benchmark compare with, as `name=version`.
const COREDNS: &str = "coredns=1.8.4";

const PACKAGES: &[(&str, &[&str])] = &[
    (COREDNS, &["coredns"]),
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
];

pub fn coredns_version() -> &'static str {
    COREDNS.trim_start_matches("coredns=")
}

pub fn install_tools() -> Result<()> {
    let programs = || PACKAGES.iter().flat_map(|(_, programs)| *programs);
    if programs().all(|program| is_tool_present(program)) {
        return Ok(());
    }
    let packages: Vec<_> = PACKAGES.iter().map(|(package, _)| *package).collect();
    create_environment(&tools_dir().join("conda"), &packages)?;
    programs().try_for_each(|program| link_tool(program, &Path::new("conda/bin").join(program)))
}

pub fn create_environment(prefix: &Path, packages: &[&str]) -> Result<()> {
    Command::new(installer()?)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()
}

fn installer() -> Result<&'static str> {
    let installers = ["micromamba", "mamba", "conda"];
    if let Some(found) = installers.into_iter().find(|name| is_on_path(name)) {
        return Ok(found);
    }
    if !apt::is_available("micromamba") {
        bail!(
            "CoreDNS, etcd, Helm and Kubernetes come from conda-forge, and none of {installers:?} is \
             on PATH. micromamba is a single file that needs no root: download it as the Mamba \
             project's \"Micromamba Installation\" page describes, put it on PATH, and run this again."
        );
    }
    apt::install(&["micromamba"])?;
    Ok("micromamba")
}
