//! While the daemon is alive but unable, slow or crowded, a hooked pod gets what a control pod gets.

mod expired;
mod fairness;
mod firewall;
mod host;
mod slow;
mod starting;
mod unable;
mod unusual_nodes;

use std::time::Duration;

use dnsebpf_tests::*;

const PROBE_SOCKET: &str = "/run/probe.sock";

/// A node with the built-in Corefile, a hooked pod, and a control pod that is never hooked.
struct Comparison {
    daemon: Daemon,
    pod: Pod,
    control: Pod,
    rig: Rig,
}

impl Comparison {
    fn new() -> Self {
        Self::on(Rig::new())
    }

    fn on(rig: Rig) -> Self {
        // Only cluster DNS knows any name that starts with `private`.
        rig.upstream.respond(|request| {
            if request.name.starts_with("private") || request.name.ends_with("cluster.local") {
                request.nxdomain(30)
            } else {
                request.default_reply()
            }
        });
        let (pod, control) = (rig.pod(), rig.pod());
        let daemon = rig.daemon(&[
            "run",
            &format!("--cluster-dns={CLUSTER_IP}"),
            &format!("--exclude-interface={}", control.veth),
            &format!("--probe-socket={PROBE_SOCKET}"),
        ]);
        Self {
            daemon,
            pod,
            control,
            rig,
        }
    }

    /// Asks for new cluster names and private ones while `during` runs: from the hooked pod at both
    /// addresses, and from the control pod.
    fn load(&self, rate: u32, during: impl FnOnce(&Load)) -> [LoadReport; 3] {
        let clients = [
            (&self.pod, CLUSTER_IP),
            (&self.pod, LOCAL_IP),
            (&self.control, CLUSTER_IP),
        ];
        let loads = clients.map(|(pod, server)| {
            let unique = self.rig.new_name();
            Load::start(pod, server, rate, move |n| match n % 2 {
                0 => format!("s{n}.{unique}.svc.cluster.local"),
                _ => format!("private{n}.{unique}"),
            })
        });
        during(&loads[0]);
        Load::finish_all(loads)
    }

    /// Checks that every query is answered within a second, until `condition` has held for a while.
    #[track_caller]
    fn assert_all_answered_until(&self, what: &str, condition: impl FnMut() -> bool) {
        let reports = self.load(100, |load| {
            wait_until(what, condition);
            load.wait_for_more(100);
        });
        for report in reports {
            report.assert_all_answered();
            assert!(report.slowest < Duration::from_secs(1), "{report}");
        }
    }

    /// Like [`Self::assert_all_answered_until`], with nothing to wait for.
    #[track_caller]
    fn assert_all_answered(&self) {
        self.assert_all_answered_until("nothing", || true);
    }

    #[track_caller]
    fn assert_answered(&self, transport: Transport, prefix: &str) {
        for server in [CLUSTER_IP, LOCAL_IP] {
            let name = format!("{prefix}.{}", self.rig.new_name());
            let reply = self
                .pod
                .exchange(transport, server, &query(&name, RecordType::A));
            assert_eq!(addresses(&reply), [mock_address(&name)], "{reply}");
        }
    }

    fn is_ready(&self) -> bool {
        let mut probe = self
            .rig
            .dnsebpf(&["probe", "ready", "--probe-socket", PROBE_SOCKET]);
        probe.output().unwrap().status.success()
    }

    fn is_impaired_by(&self, cause: &str) -> bool {
        let metrics = self.daemon.metrics();
        metrics.count("dnsebpf_impaired", &[("cause", cause)]) == 1
    }

    fn status(&self) -> String {
        let output = self.rig.dnsebpf(&["status"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    /// Waits until a new name is cached again, over both transports.
    #[track_caller]
    fn wait_until_it_serves(&self) {
        wait_until("the daemon to be ready", || self.is_ready());
        for transport in TRANSPORTS {
            wait_until("the daemon to answer", || {
                let name = format!("private.{}", self.rig.new_name());
                let question = query(&name, RecordType::A);
                self.pod.exchange(transport, CLUSTER_IP, &question);
                self.pod.ask(CLUSTER_IP, &name);
                self.rig.cluster_dns.count(&name) == 1
            });
        }
    }
}
