mod coredns_custom;
mod directives;
mod dnstap;
mod expressions;
mod fingerprints;
mod footprint;
mod force_tcp;
mod fragments;
mod grammar;
mod hosts;
mod label_selectors;
mod loading;
mod options;
mod patterns;
mod properties;
mod provenance;
mod round_trip;
mod slips;
mod templates;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

fn config(text: &str) -> Arc<Config> {
    check_text(text)
        .unwrap_or_else(|report| panic!("{report}"))
        .config
}

fn in_block(directives: &str) -> String {
    format!(". {{\n{directives}\n}}\n")
}

fn block(directives: &str) -> Arc<Block> {
    config(&in_block(directives)).blocks[0].clone()
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let report = check_text(text).expect_err(text).to_string();
    assert!(report.contains(cause), "expected {cause:?} in:\n{report}");
}

#[track_caller]
fn assert_warns(text: &str, cause: &str) {
    let loaded = check_text(text).unwrap_or_else(|report| panic!("{report}"));
    let is_it = |line: String| line.starts_with("Corefile:") && line.contains(cause);
    let warnings = loaded.warnings;
    assert!(
        warnings.warnings().any(is_it),
        "expected {cause:?} in:\n{warnings}"
    );
}

fn wire(name: &str) -> Vec<u8> {
    name.parse::<Zone>().unwrap().wire().into()
}

/// The block with the longest zone that contains the name.
fn block_for<'a>(loaded: &'a Loaded, name: &str) -> &'a Block {
    let length = |block: &&Arc<Block>| {
        let zones = servers::zones_of(block);
        zones.longest_match(&wire(name)).map(|it| it.wire().len())
    };
    loaded.config.blocks.iter().max_by_key(length).unwrap()
}

fn keys(block: &Block) -> String {
    let keys: Vec<String> = block
        .keys
        .iter()
        .map(|key| format!("{}:{}", key.zone, key.port))
        .collect();
    keys.join(" ")
}

fn upstreams(upstreams: &[Upstream]) -> String {
    let addresses: Vec<String> = upstreams
        .iter()
        .map(|upstream| upstream.address.to_string())
        .collect();
    addresses.join(" ")
}

/// A node's files, in a scratch directory.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        files.write("resolv.conf", "nameserver 198.51.100.1\n");
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Settings that load the file `Corefile` if it exists, and otherwise the built-in one.
    fn settings(&self) -> Settings {
        let path = self.path("Corefile");
        let corefile = if path.exists() {
            CorefileSource::File(path)
        } else {
            CorefileSource::BuiltIn
        };
        Settings {
            corefile,
            dataplane: false,
            resolv_conf: self.path("resolv.conf"),
            state_dir: self.path("state"),
            ..Settings::default()
        }
    }

    fn loader(&self) -> Loader {
        Loader::new(self.settings())
    }
}

/// Waits for a change to be noticed, and loads until there is none left.
fn follow(loader: &mut Loader) -> Loaded {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !loader.changed() {
        assert!(Instant::now() < deadline, "the change was not noticed");
        std::thread::sleep(Duration::from_millis(10));
    }
    settled(loader)
}

/// Reloads once the files are old enough for their timestamps to be trusted.
fn settled(loader: &mut Loader) -> Loaded {
    std::thread::sleep(2 * inputs::SETTLING_TIME);
    let loaded = loader.reload().unwrap_or_else(|report| panic!("{report}"));
    assert!(!loader.changed());
    loaded
}

fn errors(loaded: &Loaded) -> Vec<&str> {
    loaded
        .sources
        .iter()
        .filter_map(|source| source.error.as_deref())
        .collect()
}
