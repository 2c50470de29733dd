//! Runs each fuzz target's own binary once on each of its seeds. This needs no instrumentation,
//! so it works on stable Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[test]
fn every_target_passes_on_its_seeds() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let targets = files_in(&root.join("fuzz_targets"));
    for source in &targets {
        let name = source.file_stem().unwrap();
        let binary = Path::new(env!("CARGO_BIN_EXE_packet")).with_file_name(name);
        for seed in files_in(&root.join("seeds").join(name)) {
            let output = Command::new(&binary).arg(&seed).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            let was_run = log.contains(&format!("Executed {}", seed.display()));
            assert!(
                output.status.success() && was_run,
                "{}:\n{log}",
                seed.display()
            );
        }
    }
    assert_eq!(
        files_in(&root.join("seeds")).len(),
        targets.len(),
        "a directory of seeds has no target"
    );
}

/// Panics if there are none.
fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
    let files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{} is empty", dir.display());
    files
}
