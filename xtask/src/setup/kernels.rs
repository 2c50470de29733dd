//! Debian's cloud kernels, for the guests.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use dnsebpf_tests::tools_dir;

use super::apt;

pub const VERSIONS: [&str; 2] = ["6.1", "6.12"];

/// Debian 12 has both versions; Debian 13 has 6.12.
const METAPACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64"];

pub struct Kernel {
    pub image: PathBuf,
    pub modules: PathBuf,
}

pub fn root() -> PathBuf {
    tools_dir().join("kernels")
}

/// The unpacked kernel of a series such as `6.1`.
pub fn find(version: &str) -> Option<Kernel> {
    fs::read_dir(root().join("boot")).ok()?.find_map(|entry| {
        let image = entry.ok()?.path();
        let release = image.file_name()?.to_str()?.strip_prefix("vmlinuz-")?;
        release.strip_prefix(version)?.strip_prefix('.')?;
        let modules = ["lib/modules", "usr/lib/modules"]
            .into_iter()
            .map(|dir| root().join(dir).join(release))
            .find(|dir| dir.exists())?;
        Some(Kernel { image, modules })
    })
}

pub fn unpack() -> Result<()> {
    for version in VERSIONS
        .into_iter()
        .filter(|version| find(version).is_none())
    {
        for metapackage in METAPACKAGES
            .into_iter()
            .filter(|name| apt::is_available(name))
        {
            let package = apt::first_dependency(metapackage)?;
            if package.starts_with(&format!("linux-image-{version}.")) {
                apt::unpack(&[package], &root())?;
                break;
            }
        }
    }
    Ok(())
}

pub fn how_to_get(version: &str) -> String {
    format!(
        "no {version} kernel is unpacked; if `cargo xtask setup` finds none, extract Debian's \
         linux-image-{version}.*-cloud-amd64 package with `dpkg-deb -x FILE {}`",
        root().display()
    )
}
