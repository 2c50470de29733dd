//! A handle on a running `dnsebpf`.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::addresses::Endpoint;
use crate::metrics::Metrics;
use crate::namespace::Namespace;
use crate::paths::binary;
use crate::process::Process;
use crate::wait::wait_for;

/// A running daemon. It dereferences to its [`Process`], for signals and the log.
pub struct Daemon {
    process: Process,
    namespace: Namespace,
}

impl Namespace {
    /// A command that runs the binary under test inside: `node.dnsebpf(&["status"]).output()`.
    pub fn dnsebpf(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(args);
        command
    }

    /// Starts the binary with `args`, and waits until it is ready.
    #[track_caller]
    pub fn daemon(&self, args: &[&str]) -> Daemon {
        self.daemon_of(&binary(), args)
    }

    /// Does what [`Self::daemon`] does with another binary, such as a release's.
    #[track_caller]
    pub fn daemon_of(&self, program: &Path, args: &[&str]) -> Daemon {
        let mut command = self.command(program);
        command.args(args);
        Daemon::spawn(self, command).ready()
    }

    /// Waits until what `dnsebpf preview --json` prints satisfies `is_done`, and returns it.
    #[track_caller]
    pub fn preview_when(&self, is_done: impl Fn(&Value) -> bool) -> Value {
        wait_for("the preview", || {
            let output = self.dnsebpf(&["preview", "--json"]).output().ok()?;
            serde_json::from_slice(&output.stdout).ok().filter(&is_done)
        })
    }

    /// Runs `dnsebpf uninstall`, and panics if it fails.
    #[track_caller]
    pub fn uninstall(&self) {
        let output = self.dnsebpf(&["uninstall"]).output().expect("run dnsebpf");
        assert!(output.status.success(), "{output:?}");
    }

    /// Writes `/run/Corefile`, starts `dnsebpf run --corefile /run/Corefile ARGS`, and waits until it is ready.
    #[track_caller]
    pub fn daemon_with_corefile(&self, corefile: &str, args: &[&str]) -> Daemon {
        let path = self.write("/run/Corefile", corefile);
        self.daemon(&[&["run", "--corefile", path], args].concat())
    }
}

impl Daemon {
    /// Starts a command from [`Namespace::dnsebpf`] without waiting.
    pub fn spawn(namespace: &Namespace, command: Command) -> Self {
        Self {
            process: Process::spawn(command),
            namespace: namespace.clone(),
        }
    }

    /// Waits until it answers and steers.
    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_for_log("ready to serve");
        self
    }

    /// Waits until an instance with `--mode observe` has hooked the pods.
    #[track_caller]
    pub fn observing(self) -> Self {
        self.wait_for_log("observing queries to");
        self
    }

    /// Reads the metrics page on the host's port 9253.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        self.metrics_at("127.0.0.1:9253")
    }

    #[track_caller]
    pub fn metrics_at(&self, address: impl Endpoint) -> Metrics {
        let address = address.socket_addr();
        let page = wait_for("the metrics listener", || {
            self.namespace.http_get(address, "/metrics").ok()
        });
        assert_eq!(page.status, 200, "{}", page.body);
        Metrics::parse(page.body)
    }

    /// How many packets the kernel programs have counted under `outcome`.
    #[track_caller]
    pub fn packets(&self, outcome: &str) -> u64 {
        self.metrics()
            .count("dnsebpf_packets_total", &[("outcome", outcome)])
    }

    #[track_caller]
    pub fn kernel_hits(&self) -> u64 {
        self.packets("hit")
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
