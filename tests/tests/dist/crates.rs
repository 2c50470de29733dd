//! The crate, as `cargo install` builds it.

use dnsebpf_tests::installed_crate_root;

use crate::assert_serves;

#[test]
fn what_cargo_packs_installs_and_serves() {
    let installed = installed_crate_root().join("bin/dnsebpf");
    assert!(
        installed.is_file(),
        "run `cargo xtask test platforms --suite dist`"
    );
    assert_serves(&installed, env!("CARGO_PKG_VERSION"));
}
