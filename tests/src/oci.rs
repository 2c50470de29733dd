//! Writes container images as OCI archives, with no container engine.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The image that the chart and the manifests name.
pub const DEFAULT_IMAGE: &str = concat!("localhost/dnsebpf:", env!("CARGO_PKG_VERSION"));

const BIN_DIR: &str = "usr/local/bin";
const PT_INTERP: usize = 3;

/// An archive of an image that holds one static program, as `program` on its `PATH`. The same
/// input gives the same bytes.
pub fn image_archive(
    name: &str,
    binary: &Path,
    program: &str,
    arguments: &[&str],
) -> Result<Vec<u8>> {
    let tag = name.rsplit_once(':').map(|(_, tag)| tag);
    let tag = tag
        .filter(|tag| !tag.is_empty() && !tag.contains('/'))
        .with_context(|| format!("the image name {name:?} must end in :TAG"))?;
    let elf = fs::read(binary).with_context(|| format!("read {}", binary.display()))?;
    let architecture = static_architecture(&elf)
        .with_context(|| format!("{} cannot run alone in an image", binary.display()))?;

    let path = format!("{BIN_DIR}/{program}");
    let mut layer = tar::Builder::new(Vec::new());
    append(&mut layer, &path, 0o755, &elf)?;
    let layer = Blob::new("layer.v1.tar", layer.into_inner()?);
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": [format!("/{path}")],
            "Cmd": arguments,
            "Env": [format!("PATH=/{BIN_DIR}")],
        },
        "rootfs": {"type": "layers", "diff_ids": [layer.descriptor["digest"]]},
    });
    let config = Blob::new("config.v1+json", config.to_string().into());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor,
        "layers": [layer.descriptor],
    });
    let mut manifest = Blob::new("manifest.v1+json", manifest.to_string().into());
    manifest.descriptor["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});

    let mut archive = tar::Builder::new(Vec::new());
    for (path, document) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [manifest.descriptor]}),
        ),
        // `docker load` reads this file.
        (
            "manifest.json",
            json!([{"Config": config.path, "RepoTags": [name], "Layers": [layer.path]}]),
        ),
    ] {
        append(&mut archive, path, 0o644, document.to_string().as_bytes())?;
    }
    for blob in [manifest, config, layer] {
        append(&mut archive, &blob.path, 0o644, &blob.bytes)?;
    }
    Ok(archive.into_inner()?)
}

struct Blob {
    path: String,
    descriptor: Value,
    bytes: Vec<u8>,
}

impl Blob {
    fn new(kind: &str, bytes: Vec<u8>) -> Self {
        let hash = format!("{:x}", Sha256::digest(&bytes));
        Self {
            path: format!("blobs/sha256/{hash}"),
            descriptor: json!({
                "mediaType": format!("application/vnd.oci.image.{kind}"),
                "digest": format!("sha256:{hash}"),
                "size": bytes.len(),
            }),
            bytes,
        }
    }
}

fn append(archive: &mut tar::Builder<Vec<u8>>, path: &str, mode: u32, bytes: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(bytes.len() as u64);
    Ok(archive.append_data(&mut header, path, bytes)?)
}

/// The OCI name of the architecture of an executable that needs no dynamic loader.
fn static_architecture(elf: &[u8]) -> Result<&'static str> {
    ensure!(
        elf.starts_with(b"\x7fELF\x02\x01"),
        "it is not a 64-bit little-endian ELF file"
    );
    let field = |offset: usize, size: usize| -> Result<usize> {
        let bytes = elf.get(offset..).and_then(|rest| rest.get(..size));
        let bytes = bytes.context("it is cut short")?.iter().rev();
        Ok(bytes.fold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let (headers, header_size, count) = (field(32, 8)?, field(54, 2)?, field(56, 2)?);
    for index in 0..count {
        ensure!(
            field(headers.saturating_add(index * header_size), 4)? != PT_INTERP,
            "it is linked dynamically; link it with `-C target-feature=+crt-static`"
        );
    }
    match field(18, 2)? as u16 {
        libc::EM_X86_64 => Ok("amd64"),
        libc::EM_AARCH64 => Ok("arm64"),
        machine => bail!("its machine type, {machine}, is neither x86-64 nor AArch64"),
    }
}
