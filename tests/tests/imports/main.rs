//! The direction of imports in `dnsebpf/src`. These tests only parse the sources, and need no root.
//!
//! Any path to an item counts as an import, whether it is in a `use` or written out in the code.
//! Test-only code is ignored, and so is the `released` module with all paths that lead through it.

mod examples;
mod modules;
mod rules;

use std::fs;

use dnsebpf_tests::workspace_dir;

use crate::modules::Crate;

/// Every top-level module, from the lowest layer to the highest. A module may import only from
/// those before it.
const LAYERS: &[&str] = &[
    "client",
    "clock",
    "essential",
    "metrics",
    "own_socket",
    "state",
    "stream",
    "version",
    "wire",
    "config",
    "cache",
    "dataplane",
    "observe",
    "compare",
    "resolve",
    "preview",
    "host",
    "policy",
    "kube",
    "runtime",
    "serve",
    "admin",
    "daemon",
    "cli",
];

/// The files in each of these folders, and in its subfolders, must not import each other in a
/// cycle.
const FOLDERS_WITHOUT_CYCLES: &[&str] = &["admin", "dataplane", "observe", "runtime"];

fn daemon() -> Crate {
    let sources = workspace_dir().join("dnsebpf/src");
    Crate::parse(&|file| fs::read_to_string(sources.join(file)).ok())
}

#[test]
fn each_module_imports_only_from_lower_layers() {
    let violations = rules::layer_violations(&daemon(), LAYERS);
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
}

#[test]
fn files_do_not_import_each_other_in_a_cycle() {
    let daemon = daemon();
    for folder in FOLDERS_WITHOUT_CYCLES {
        if let Some(cycle) = rules::find_cycle(&daemon, folder) {
            panic!("each of these files imports the next: {}", cycle.join(", "));
        }
    }
}
