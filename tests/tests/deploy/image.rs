//! The image archives that `dnsebpf_tests::oci` writes.

use dnsebpf_tests::archive::untar;
use dnsebpf_tests::oci::image_archive;
use dnsebpf_tests::tool;
use serde_json::Value;

#[test]
fn an_image_holds_the_program_alone_and_is_reproducible() {
    let program = tool("busybox");
    let build = || image_archive("registry.test:5000/box:1", &program, "box", &[]).unwrap();
    assert!(build() == build());
    let archive = untar(&build()).unwrap();
    let manifest: Value = serde_json::from_slice(&archive["manifest.json"]).unwrap();
    let layer = untar(&archive[manifest[0]["Layers"][0].as_str().unwrap()]).unwrap();
    let expected = [(
        "usr/local/bin/box".to_owned(),
        std::fs::read(program).unwrap(),
    )];
    assert!(layer == expected.into());
}

#[test]
fn what_could_not_run_is_refused() {
    for (name, program, cause) in [
        ("box:1", tool("env"), "linked dynamically"),
        ("box:1", "/etc/passwd".into(), "not a 64-bit"),
        ("registry.test:5000/box", tool("busybox"), ":TAG"),
    ] {
        let error = format!(
            "{:#}",
            image_archive(name, &program, "box", &[]).unwrap_err()
        );
        assert!(error.contains(cause), "{error}");
    }
}
