//! What deploy/ and the image hold. The cluster tests put them to use.

mod helm;
mod image;
mod monitoring;

use std::process::Command;

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&text)
    );
}
