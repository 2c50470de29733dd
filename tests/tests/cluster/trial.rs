//! The steps of a trial. Starting a cluster is slow, so each cluster goes through several.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};

use dnsebpf_tests::cluster::{API_NAME, Cluster, CniPlugin, DAEMON_PODS, ProxyMode};
use dnsebpf_tests::*;

use crate::waits::{wait_for_cluster_dns, wait_for_one_daemon};

const DAEMON_SET: &str = "daemonset/dnsebpf";
const API_ADDRESS: &str = "10.96.0.1";
const RATE: u32 = 100;

pub struct Trial {
    /// The network namespace of an ordinary pod that was running before the installation.
    pub pod: Namespace,
    state_before: String,
    _upstream: MockDns,
    pub cluster: Cluster,
}

impl Trial {
    pub fn start(proxy: ProxyMode, cni: CniPlugin) -> Self {
        let cluster = Cluster::start(proxy, cni);
        cluster.apply(include_str!("manifests/clients.yaml"));
        cluster.wait_for_rollout("deployment/client");
        cluster.wait_for_rollout("deployment/host-client");
        let pod = cluster.pod_network("app=client");
        wait_for_cluster_dns(&pod, API_NAME);
        Self {
            pod,
            state_before: cluster.first().state(),
            _upstream: cluster.upstream(),
            cluster,
        }
    }

    pub fn leave_node_cache_behind(&self) {
        self.cluster
            .leave_node_cache_behind("iptables", &[LOCAL_IP, CLUSTER_IP]);
    }

    /// With the script that the manual gives.
    pub fn delete_node_cache_rules(&self) {
        let manual = include_str!("../../../docs/operations.md");
        let mut blocks = manual.split("```");
        let script = blocks
            .find(|block| block.contains("NodeLocal DNS Cache"))
            .unwrap();
        self.cluster.sh(script.trim_start_matches("sh"));
        assert!(!self.cluster.sh("iptables-save").contains("NodeLocal"));
    }

    pub fn install(&self) {
        self.with_manifest("apply", "dnsebpf.yaml");
        self.cluster.wait_for_rollout(DAEMON_SET);
        self.assert_kernel_answers("client", None);
        self.assert_kernel_answers("host-client", Some(LOCAL_IP));
        self.assert_kernel_hit("the host at the ClusterIP", || {
            self.cluster.ask(CLUSTER_IP, API_NAME);
        });
        self.assert_status_names_the_pod();
        self.exec(DAEMON_SET, &["dnsebpf", "doctor"]);
        assert_ne!(self.cluster.first().state(), self.state_before);
    }

    /// kubelet restarts a container at once the first time, and backs off from then on.
    pub fn crash_loop(&self) {
        let container = |field| format!("status.containerStatuses[0].{field}");
        self.cluster.kill_container(DAEMON_PODS);
        self.loses_nothing(|| {
            self.cluster
                .wait_for_pods(DAEMON_PODS, &container("restartCount"), |count| {
                    count == ["1"]
                });
            self.cluster
                .wait_for_pods(DAEMON_PODS, &container("ready"), |ready| ready == ["true"]);
        });
        self.cluster.kill_container(DAEMON_PODS);
        self.loses_nothing(|| {
            let ready = container("ready");
            self.cluster
                .wait_for_pods(DAEMON_PODS, &ready, |ready| ready == ["false"]);
            self.look_up("client", None);
            let scrape = self.cluster.http_get("127.0.0.1:9253", "/metrics");
            assert!(scrape.is_err(), "the daemon should be backing off");
        });
    }

    /// Hands the objects to Helm with resolv.conf management on, and rolls out once more.
    pub fn roll_out_chart(&self, values: &str) {
        let chart = chart::directory().display().to_string();
        let values = format!(
            "--set=hostResolvConf.manage=true,\
             hostResolvConf.kubeletResolvConf=/etc/resolv.kubelet.conf,{values}"
        );
        let install = [
            "install",
            "dnsebpf",
            &chart,
            "--take-ownership",
            "--server-side=false",
            &values,
        ];
        self.loses_nothing(|| {
            self.cluster.helm(&install);
            wait_for_one_daemon(&self.cluster);
            let before = self.cluster.pod_fields(DAEMON_PODS, "metadata.name");
            self.cluster.kubectl(&["rollout", "restart", DAEMON_SET]);
            wait_for_one_daemon(&self.cluster);
            assert_ne!(
                self.cluster.pod_fields(DAEMON_PODS, "metadata.name"),
                before
            );
        });
        self.assert_kernel_answers("client", None);
        self.assert_status_names_the_pod();
        let resolv_conf = self.cluster.read("/etc/resolv.conf");
        let servers = resolv_conf
            .lines()
            .filter_map(|line| line.strip_prefix("nameserver "));
        assert_eq!(servers.map(ip).collect::<Vec<_>>(), [LOCAL_IP, UPSTREAM]);
        let by_libc = self.cluster.sh(&format!("getent ahostsv4 {API_NAME}"));
        assert!(by_libc.contains(API_ADDRESS), "{by_libc}");
        self.assert_a_new_pod_inherits_only_the_hosts_resolver();
    }

    /// It gets its resolv.conf as cluster DNS's pods do. On the host's network it adds no veth.
    fn assert_a_new_pod_inherits_only_the_hosts_resolver(&self) {
        self.cluster.apply(include_str!("manifests/late.yaml"));
        self.cluster.wait_for_rollout("deployment/late");
        let inherited = self.exec("deployment/late", &["busybox", "cat", "/etc/resolv.conf"]);
        assert_eq!(inherited.trim(), format!("nameserver {UPSTREAM}"));
    }

    pub fn label_node(&self, label: &str) {
        self.cluster
            .kubectl(&["label", "nodes", "--all", "--overwrite", label]);
    }

    pub fn remove_with_helm(&self) {
        self.cluster.helm(&["uninstall", "dnsebpf"]);
        let left = self
            .cluster
            .kubectl(&["get", "daemonsets", "--output=name"]);
        assert_eq!(left, "");
        self.assert_as_before();
    }

    pub fn remove_with_manifest(&self) {
        self.with_manifest("delete", "dnsebpf.yaml");
        self.with_manifest("apply", "uninstall.yaml");
        self.cluster.wait_for_rollout("daemonset/dnsebpf-uninstall");
        self.with_manifest("delete", "uninstall.yaml");
        self.assert_as_before();
    }

    fn assert_status_names_the_pod(&self) {
        let status = self.exec(DAEMON_SET, &["dnsebpf", "status"]);
        assert!(status.contains("kube-system/client-"), "{status}");
    }

    fn assert_as_before(&self) {
        assert_eq!(self.cluster.first().state(), self.state_before);
        self.look_up("client", None);
    }

    fn with_manifest(&self, verb: &str, name: &str) {
        let path = workspace_dir().join("deploy").join(name);
        self.cluster
            .kubectl(&[verb, &format!("--filename={}", path.display())]);
    }

    /// Asks both addresses from the pod throughout `work`, with no retry. Half the names are new.
    fn loses_nothing(&self, work: impl FnOnce()) {
        static LOADS: AtomicU32 = AtomicU32::new(0);
        let loads = [CLUSTER_IP, LOCAL_IP].map(|server| {
            let load = LOADS.fetch_add(1, Ordering::Relaxed);
            let name = move |n| format!("n{}.load{load}.test", if n % 2 == 0 { 0 } else { n });
            Load::start(&self.pod, server, RATE, name)
        });
        work();
        for load in loads {
            load.wait_for_more(RATE as usize / 2);
            load.finish().assert_all_answered();
        }
    }

    fn assert_kernel_answers(&self, client: &str, server: Option<IpAddr>) {
        self.assert_kernel_hit(client, || self.look_up(client, server));
    }

    fn assert_kernel_hit(&self, client: &str, ask: impl Fn()) {
        let hits = || self.cluster.first().kernel_hits();
        let before = hits();
        wait_until(&format!("a kernel hit for {client}"), || {
            ask();
            hits() > before
        });
    }

    /// From inside the container, by default at the resolver that kubelet gave it.
    fn look_up(&self, client: &str, server: Option<IpAddr>) {
        let server = server.map(|server| server.to_string());
        let mut command = vec!["busybox", "nslookup", "-type=a", API_NAME];
        command.extend(server.as_deref());
        let answer = self.exec(&format!("deployment/{client}"), &command);
        assert!(
            answer.contains(&format!("Address: {API_ADDRESS}\n")),
            "{answer}"
        );
    }

    fn exec(&self, workload: &str, command: &[&str]) -> String {
        self.cluster
            .kubectl(&[&["exec", workload, "--"], command].concat())
    }
}
