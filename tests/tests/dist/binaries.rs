//! The static binary for each architecture.

use dnsebpf_tests::Namespace;

use crate::assert_serves;
use crate::release::RELEASE;

#[test]
fn each_is_static_and_for_its_machine() {
    let namespace = Namespace::sealed();
    for (architecture, machine) in [("amd64", "X86-64"), ("arm64", "AArch64")] {
        let file = format!("dnsebpf-$VERSION-linux-{architecture}");
        let script = format!("test -x {file}; readelf --file-header --segments --dynamic {file}");
        let elf = RELEASE.sh(&namespace, &script);
        assert!(elf.contains(machine), "{elf}");
        assert!(!elf.contains("INTERP") && !elf.contains("NEEDED"), "{elf}");
    }
}

#[test]
fn amd64_serves_as_the_release() {
    assert_serves(&RELEASE.binary("amd64"), &RELEASE.version);
}

/// An emulated process cannot load eBPF programs. The arm64 guest runs the dataplane.
#[test]
fn arm64_starts_as_the_release() {
    let script = "qemu-aarch64 dnsebpf-$VERSION-linux-arm64 --version";
    let reported = RELEASE.sh(&Namespace::sealed(), script);
    assert_eq!(reported, format!("dnsebpf {}\n", RELEASE.version));
}
