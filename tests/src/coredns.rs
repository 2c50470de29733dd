//! Real CoreDNS, as a peer and as a reference.

use crate::namespace::Namespace;
use crate::paths::tool;
use crate::process::Process;

impl Namespace {
    /// Starts CoreDNS inside, and waits until it listens.
    #[track_caller]
    pub fn coredns(&self, corefile: &str) -> Process {
        let path = format!("/run/Corefile.{:x}", rand::random::<u32>());
        let process = self.spawn(tool("coredns"), &["-conf", self.write(&path, corefile)]);
        process.wait_for_log("CoreDNS-");
        process
    }
}
