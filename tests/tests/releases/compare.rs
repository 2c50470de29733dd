//! Comparing what two binaries offer.

use std::collections::BTreeSet;
use std::path::Path;

use dnsebpf_tests::*;

/// Statements about a binary that its users may rely on, such as "run --xdp takes a value".
pub type Facts = BTreeSet<String>;

/// Fails if something that was true of a release is no longer true. Additions are allowed.
#[track_caller]
pub fn assert_kept(what: &str, released: &Facts, today: &Facts) {
    assert!(!released.is_empty(), "{what}: nothing was found to compare");
    let lost: Vec<_> = released.difference(today).map(String::as_str).collect();
    assert!(
        lost.is_empty(),
        "{what}: these no longer hold:\n  {}",
        lost.join("\n  ")
    );
}

/// Asks `describe` about today's binary and each release's, and compares the answers.
#[track_caller]
pub fn assert_kept_since_every_release(what: &str, describe: impl Fn(&Path) -> Facts) {
    let today = describe(&binary());
    for release in RELEASES {
        let released = describe(&release.binary());
        assert_kept(&format!("{what} of release {release}"), &released, &today);
    }
}

/// Runs `program` with the words of `line`, and returns its standard output. Panics if it fails.
#[track_caller]
pub fn stdout_of(namespace: &Namespace, program: &Path, line: &str) -> String {
    let mut command = namespace.command(program);
    let output = command.args(line.split_whitespace()).output().unwrap();
    assert!(
        output.status.success(),
        "`{} {line}` failed: {}",
        program.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
