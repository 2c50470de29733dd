//! `cargo xtask image`: an OCI image that holds the static binary alone.

use std::path::PathBuf;

use anyhow::Result;
use dnsebpf_tests::{oci, workspace_dir};

use crate::cargo::build_dnsebpf;
use crate::output::write;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask image && kind load image-archive target/dnsebpf-image.tar
  cargo xtask image --name registry.example.com/dnsebpf:1 --output /tmp/dnsebpf.tar")]
pub struct Args {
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

pub fn run(args: Args) -> Result<()> {
    let binary = args.binary.map_or_else(|| build_dnsebpf("release"), Ok)?;
    let archive = oci::image_archive(&args.name, &binary, "dnsebpf", &[])?;
    let default_output = || workspace_dir().join("target/dnsebpf-image.tar");
    write(&args.output.unwrap_or_else(default_output), &archive)
}
