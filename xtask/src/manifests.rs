//! `cargo xtask manifests`: renders the plain manifests from the Helm chart.

use anyhow::Result;
use dnsebpf_tests::chart;

use crate::output::write;

pub fn run() -> Result<()> {
    let manifests = chart::manifests()?;
    manifests
        .iter()
        .try_for_each(|(path, text)| write(path, text.as_bytes()))
}
