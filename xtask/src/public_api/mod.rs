//! `cargo xtask public-api`: checks that whatever was public in a release still has its path.
//!
//! rustdoc compiles the crates and describes them in JSON, and `paths` turns that into a list.
//! Set-up makes the same list for each release. Signatures and trait implementations are not compared.

mod paths;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::RELEASES;

use crate::cargo::{HOST_CRATES, cargo};
use crate::setup::releases;
use crate::shell::Run;

/// The crates that others can depend on.
pub const CRATES: [&str; 2] = ["dnsebpf", "dnsebpf-common"];

/// JSON output is unstable, so rustdoc needs `RUSTC_BOOTSTRAP`. If cargo itself were given that
/// variable, it would rebuild the dependencies whose build scripts read it.
const RUSTDOC_WRAPPER: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n";
/// Without private items, rustdoc leaves out the methods of a type that only an alias exposes.
const RUSTDOC_FLAGS: &str = "-Zunstable-options --output-format=json --document-hidden-items \
    --document-private-items --cap-lints=allow";

pub fn check() -> Result<()> {
    releases::build_all()?;
    // `--examples` turns on the features of dev-dependencies, so that clippy's work is reused.
    let today = list(cargo, &[&HOST_CRATES[..], &["--examples"]].concat())?;
    for &release in RELEASES {
        let released = fs::read_to_string(releases::public_paths_file(release))?;
        let missing: Vec<_> = released
            .lines()
            .filter(|path| !today.contains(*path))
            .collect();
        ensure!(
            missing.is_empty(),
            "these were public in release {release}, and are gone:\n  {}\n\
             Keep each path, if need be with a `#[doc(hidden)]` re-export.",
            missing.join("\n  ")
        );
        let count = released.lines().count();
        println!("All {count} public paths of release {release} are kept.");
    }
    Ok(())
}

/// Lists the public paths of [`CRATES`] in the workspace where `cargo` runs.
/// `packages` are cargo's arguments that select at least those crates.
pub fn list(cargo: impl Fn() -> Command, packages: &[&str]) -> Result<BTreeSet<String>> {
    let scratch = tempfile::tempdir()?;
    let wrapper = scratch.path().join("rustdoc");
    fs::write(&wrapper, RUSTDOC_WRAPPER)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    cargo()
        .args(["doc", "--quiet", "--lib", "--no-deps"])
        .args(packages)
        .env("RUSTDOC", &wrapper)
        .env("RUSTDOCFLAGS", RUSTDOC_FLAGS)
        .run()?;

    let doc_dir = target_dir(cargo())?.join("doc");
    let mut all = BTreeSet::new();
    for name in CRATES {
        let file = doc_dir.join(name.replace('-', "_") + ".json");
        let shown = file.display();
        let json = fs::read(&file).with_context(|| format!("cannot read {shown}"))?;
        // Removing the file ensures that no later run can read an old one.
        fs::remove_file(&file)?;
        let found = paths::of_crate(&serde_json::from_slice(&json)?);
        all.extend(found.with_context(|| format!("{shown} is in an unknown format"))?);
    }
    Ok(all)
}

fn target_dir(mut cargo: Command) -> Result<PathBuf> {
    let metadata = cargo
        .args(["metadata", "--no-deps", "--format-version=1"])
        .read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let dir = metadata["target_directory"].as_str();
    Ok(dir.context("cargo named no target directory")?.into())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn paths_of(source: &str) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("c.rs"), source).unwrap();
        // Under sudo the toolchain is not on `PATH`.
        Command::new(Path::new(env!("CARGO")).with_file_name("rustdoc"))
            .env("RUSTC_BOOTSTRAP", "1")
            .args(RUSTDOC_FLAGS.split(' '))
            .args(["--edition=2024", "c.rs"])
            .current_dir(&dir)
            .run()
            .unwrap();
        let json = fs::read(dir.path().join("doc/c.json")).unwrap();
        Vec::from_iter(paths::of_crate(&serde_json::from_slice(&json).unwrap()).unwrap())
    }

    #[test]
    fn public_items_and_their_members_are_listed_and_nothing_else() {
        let paths = paths_of(
            "pub mod m {
                pub struct S { pub open: u8, closed: u8 }
                impl S { pub const C: u8 = 0; pub fn get(&self) {} pub(crate) fn own(&self) {} }
                pub struct T(u8, pub u8);
                pub enum E { Unit, Named { field: u8 } }
                pub trait Tr { fn required(); }
                pub fn f() {}
                pub(crate) fn g() {}
                pub(super) use S as Internal;
                mod inner { pub fn h() {} }
            }
            mod private { pub struct Unreachable; }",
        );
        assert_eq!(
            paths.join(" "),
            "c c::m c::m::E c::m::E::Named c::m::E::Named.field c::m::E::Unit c::m::S c::m::S.open \
             c::m::S::C c::m::S::get() c::m::T c::m::T.1 c::m::Tr c::m::Tr::required() c::m::f()"
        );
    }

    #[test]
    fn a_moved_item_keeps_its_paths_through_any_kind_of_hidden_re_export() {
        let item =
            |name| format!("pub struct {name} {{ pub a: u8 }} impl {name} {{ pub fn b() {{}} }}");
        let before = paths_of(&format!("pub mod old {{ {} }}", item("Old")));
        for (name, re_export) in [
            (
                "New",
                "pub mod old { #[doc(hidden)] pub use crate::private::new::New as Old; }",
            ),
            (
                "New",
                "pub mod old { #[doc(hidden)] pub type Old = crate::private::new::New; }",
            ),
            (
                "Old",
                "#[doc(hidden)] pub mod old { pub use crate::private::new::*; }",
            ),
            ("Old", "#[doc(hidden)] pub use private::new as old;"),
        ] {
            let moved = format!("mod private {{ pub mod new {{ {} }} }}", item(name));
            assert_eq!(paths_of(&(moved + re_export)), before, "{re_export}");
        }
    }
}
