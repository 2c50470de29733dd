//! musl asks every listed resolver at once and takes the first reply, so the outside one's NXDOMAIN
//! would race ours. Listing the cache alone would leave the host with no DNS while the daemon is dead.

use super::file::HostFile;
use super::refusal::Refusal;

pub fn check(file: &HostFile) -> Result<(), Refusal> {
    if !is_the_hosts_libc(file) {
        return Ok(());
    }
    Err(Refusal::new(
        "the host's libc is musl, which asks every resolver at once, so cluster names would fail \
         at random",
        "Run without --manage-resolv-conf, and list the Services that the host needs in its \
         /etc/hosts.",
    ))
}

/// A pod sees no more of the host's system than `/etc`. A glibc host can have musl installed too,
/// and then has glibc's `ld.so.cache`.
fn is_the_hosts_libc(file: &HostFile) -> bool {
    let exists = |path| file.sibling(path).path.symlink_metadata().is_ok();
    let has_loader = |directory| {
        let entries = file.sibling(directory).path.read_dir();
        let mut entries = entries.into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with("ld-musl-"))
    };
    exists("/etc/alpine-release")
        || (!exists("/etc/ld.so.cache") && (has_loader("/etc") || has_loader("/lib")))
}
