//! Steps and checks that are the same under every CNI.

use std::net::IpAddr;
use std::time::Duration;

use aya::maps::{Array, Map, MapData};
use bytemuck::must_cast;
use dnsebpf_common::Address;
use hickory_proto::rr::RecordType;
use serde_json::json;

use crate::addresses::*;
use crate::client::Transport;
use crate::daemon::Daemon;
use crate::message::{addresses, query};
use crate::mock::mock_address;
use crate::namespace::Namespace;
use crate::pod::Pod;
use crate::rig::{Answerer, Rig};
use crate::wait::slowdown;

impl Rig {
    /// Starts a daemon that serves `served`, and leaves every other pod to the CNI. It finds no API
    /// server, and so keeps to the verdicts that are saved here.
    #[track_caller]
    pub fn start_serving_only(&self, served: &[&Pod]) -> Daemon {
        let verdict = |pod: &&Pod| {
            let name = format!("default/{}", pod.veth);
            json!({ "name": name, "ips": [pod.ip, pod.ip_v6], "verdict": "served" })
        };
        let pods: Vec<_> = served.iter().map(verdict).collect();
        let state = json!({
            "boot": self.read("/proc/sys/kernel/random/boot_id").trim(),
            "verdicts": { "policy": "respected", "cni": null, "pods": pods },
        });
        let saved = json!({ "version": 1, "state": state });
        self.write("/var/lib/dnsebpf/pods.json", saved.to_string());
        // An empty list of authorities, since the guests have none of their own.
        let cluster =
            json!({ "server": "http://127.0.0.1:6443", "certificate-authority-data": "Cg==" });
        let kubeconfig = json!({
            "clusters": [{ "name": "down", "cluster": cluster }],
            "contexts": [{ "name": "down", "context": { "cluster": "down" } }],
            "current-context": "down",
        });
        let kubeconfig = self.write("/run/kubeconfig", kubeconfig.to_string());
        self.start(&["--kubeconfig", kubeconfig])
    }

    /// Starts a daemon that knows cluster DNS's endpoints, with no API server. It takes them over from
    /// a dead instance, whose table is filled in here.
    #[track_caller]
    pub fn start_with_endpoints(&self, flags: &[&str]) -> Daemon {
        self.start(&[]).kill();
        self.run(|| {
            let pinned = MapData::from_pin("/sys/fs/bpf/dnsebpf/owner/ENDPOINTS").expect("a pin");
            let mut table = Array::<_, [u64; 6]>::try_from(Map::Array(pinned)).expect("an array");
            let endpoints = [(CLUSTER_DNS, CLUSTER_IP), (CLUSTER_DNS_V6, CLUSTER_IP_V6)];
            for (index, (ip, service)) in (1..).zip(endpoints) {
                let (port, has_tcp, is_current, is_on_node) = (53_u32, 1, 1, 0);
                let fields = must_cast([port, has_tcp, is_current, is_on_node]);
                let element = [Address::from(ip).0, Address::from(service).0, fields];
                (table.set(index, must_cast::<_, [u64; 6]>(element), 0)).expect("an element");
            }
        });
        self.start(flags)
    }

    /// Checks that the pod's second query for a name is a kernel hit, at every steered address.
    /// Returns a name that the kernel now holds.
    #[track_caller]
    pub fn assert_kernel_hits(&self, daemon: &Daemon, pod: &Namespace) -> String {
        let name = self.new_name();
        pod.ask(CLUSTER_IP, &name);
        let hits = daemon.kernel_hits();
        for server in STEERED_IPS {
            assert_eq!(addresses(&pod.ask(server, &name)), [mock_address(&name)]);
        }
        assert_eq!(daemon.kernel_hits(), hits + STEERED_IPS.len() as u64);
        name
    }

    /// Checks that the pod gets no reply for `name` at any steered address.
    #[track_caller]
    pub fn assert_unanswered(&self, pod: &Namespace, name: &str) {
        let clients = STEERED_IPS.map(|server| {
            let client = pod.connect(Transport::Udp, server).expect("a socket");
            // A device that drops the packet may report that to the sender.
            let _ = client.send(&query(name, RecordType::A));
            (server, client)
        });
        std::thread::sleep(Duration::from_millis(100) * slowdown());
        for (server, client) in clients {
            let reply = client.timeout(Duration::from_millis(1)).receive();
            assert!(reply.is_err(), "{server} answered");
        }
    }

    /// Checks that the fallback answers the pod over UDP. Call [`Self::cut_off_upstream`] first.
    #[track_caller]
    pub fn assert_handed_back(&self, pod: &Pod, servers: &[IpAddr]) {
        for &server in servers {
            let answerer = self.who_answers(pod, Transport::Udp, server);
            assert_eq!(answerer, Answerer::Fallback, "{} at {server}", pod.veth);
        }
    }

    /// Takes the host's queries to the ClusterIP through a daemon's life. None may be running.
    #[track_caller]
    pub fn assert_host_is_cached_and_fails_open(&self) {
        self.nft("table ip broken\ndelete table ip broken");
        let daemon = self.start(&["--network-policy=ignore"]);
        self.assert_answerer(self, &CLUSTER_IPS, Answerer::Daemon);
        self.assert_kernel_hits(&daemon, self);
        self.cut_off_upstream();
        for server in CLUSTER_IPS {
            let answerer = self.who_answers(self, Transport::Udp, server);
            assert_eq!(answerer, Answerer::Fallback, "at {server}");
        }
        assert!(daemon.packets("handed_back") > 0);
        daemon.kill();
        self.assert_answerer(self, &CLUSTER_IPS, Answerer::Fallback);
    }

    /// Drops the daemon's queries to its upstream, so that it hands UDP queries back.
    pub fn cut_off_upstream(&self) {
        self.nft(&format!(
            "table ip broken {{
                chain output {{ type filter hook output priority 0; ip daddr {UPSTREAM} drop; }}
            }}"
        ));
    }
}
