//! `cargo xtask image` and `cargo xtask manifests`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dnsebpf_tests::{chart, oci, workspace_dir};

use crate::cargo::build_dnsebpf;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask image && kind load image-archive target/dnsebpf-image.tar
  cargo xtask image --name registry.example.com/dnsebpf:1 --output /tmp/dnsebpf.tar")]
pub struct ImageArgs {
    /// The image's name and tag
    #[arg(long, default_value = oci::DEFAULT_IMAGE)]
    name: String,
    /// A static binary that is already built [default: a release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where to write the archive [default: target/dnsebpf-image.tar]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn image(args: ImageArgs) -> Result<()> {
    let binary = args.binary.map_or_else(|| build_dnsebpf("release"), Ok)?;
    let archive = oci::image_archive(&args.name, &binary, "dnsebpf", &[])?;
    let default_output = || workspace_dir().join("target/dnsebpf-image.tar");
    write(&args.output.unwrap_or_else(default_output), &archive)
}

pub fn manifests() -> Result<()> {
    let manifests = chart::manifests()?;
    manifests
        .iter()
        .try_for_each(|(path, text)| write(path, text.as_bytes()))
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}
