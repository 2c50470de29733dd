//! A real systemd-resolved, with a system bus of its own, inside a namespace.

use crate::namespace::Namespace;
use crate::process::Process;
use crate::wait::wait_until;

const BUS_CONFIG: &str = r#"<busconfig>
  <type>system</type>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>"#;

/// Its built-in fallback servers are public ones.
const CONFIG: &str = "[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\nDNSSEC=no\n";

pub struct Resolved {
    process: Process,
    bus: Process,
    namespace: Namespace,
}

impl Resolved {
    /// Lists the resolvers that it uses. kubeadm and k3s give this file to kubelet.
    pub const UPLINK_FILE: &str = "/run/systemd/resolve/resolv.conf";
    pub const STUB_FILE: &str = "/run/systemd/resolve/stub-resolv.conf";

    /// Also links `/etc/resolv.conf` to [`Self::STUB_FILE`].
    pub fn start(namespace: &Namespace) -> Self {
        namespace.write("/run/dbus/system.conf", BUS_CONFIG);
        namespace.write("/etc/systemd/resolved.conf", CONFIG);
        // Its user is root by another name. A change of user would let it outlive a killed test.
        namespace.sh(&format!(
            "mkdir -p /run/systemd; rm -rf /etc/systemd/resolved.conf.d
             sed -i '/^systemd-resolve:/d' /etc/passwd
             echo systemd-resolve:x:0:0::/:/bin/false >> /etc/passwd
             ln -sf {} /etc/resolv.conf",
            Self::STUB_FILE
        ));
        let bus = start_bus(namespace);
        Self {
            process: start_resolved(namespace),
            bus,
            namespace: namespace.clone(),
        }
    }

    /// Runs `resolvectl`.
    #[track_caller]
    pub fn control(&self, arguments: &str) -> String {
        self.namespace.sh(&format!("resolvectl {arguments}"))
    }

    /// The resolvers in [`Self::UPLINK_FILE`].
    pub fn listed(&self) -> Vec<String> {
        let text = self.namespace.read(Self::UPLINK_FILE);
        let servers = text.lines().filter_map(|l| l.strip_prefix("nameserver "));
        let mut servers: Vec<_> = servers.map(str::to_owned).collect();
        // One that is both a link's and a global one is there twice.
        servers.dedup();
        servers
    }

    /// Stops it and the bus. Its files stay, as on a real host.
    pub fn stop(&self) {
        self.process.stop();
        self.bus.stop();
    }

    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn start_again(&mut self) {
        self.bus = start_bus(&self.namespace);
        self.process = start_resolved(&self.namespace);
    }
}

fn start_bus(namespace: &Namespace) -> Process {
    let config = "--config-file=/run/dbus/system.conf";
    let bus = namespace.spawn("dbus-daemon", &[config, "--nosyslog", "--print-address"]);
    bus.wait_for_log("system_bus_socket");
    bus
}

fn start_resolved(namespace: &Namespace) -> Process {
    let mut command = namespace.command("systemd-resolved");
    command.env("SYSTEMD_LOG_TARGET", "console");
    let process = Process::spawn(command);
    wait_until("systemd-resolved to answer on the bus", || {
        assert!(process.is_running(), "systemd-resolved has ended");
        let output = namespace.command("resolvectl").arg("dns").output();
        output.is_ok_and(|output| output.status.success())
    });
    process
}
