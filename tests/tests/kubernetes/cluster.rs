//! A node, an API server, and a cluster DNS that shows by which path a query came.

use std::net::IpAddr;
use std::time::Duration;

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

/// Changes take well under 2 s. This allows for a busy machine, and is below every TTL in play.
pub const APPLIES: Duration = Duration::from_secs(15);

/// Where the endpoints of kube-dns listen. kube-proxy's stand-in uses port 53.
pub const ENDPOINT_PORT: u16 = 8053;

pub struct Cluster {
    pub api: ApiServer,
    pub node: Node,
    /// Reached only by a daemon that has read the EndpointSlice.
    pub endpoint: MockDns,
    pub behind_kube_proxy: MockDns,
    pub upstream: MockDns,
    kubeconfig: String,
}

/// Who was asked on a pod's behalf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Daemon,
    Cni,
    HostResolver,
}

pub fn api_server(namespace: &Namespace, ip: IpAddr) -> ApiServer {
    let flags = [
        &format!("--client-ca-file={}", ApiServer::CA),
        "--disable-admission-plugins=ServiceAccount",
        "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112",
    ];
    ApiServer::start(namespace, ip, &flags)
}

pub fn dns_service() -> Value {
    let kube_dns = json!({
        "clusterIPs": [CLUSTER_IP, CLUSTER_IP_V6],
        "clusterIP": CLUSTER_IP,
        "ipFamilyPolicy": "RequireDualStack",
        "selector": { "k8s-app": "kube-dns" },
        "ports": [
            { "name": "dns-tcp", "port": 53, "targetPort": ENDPOINT_PORT },
            { "name": "dns", "port": 53, "targetPort": ENDPOINT_PORT, "protocol": "UDP" },
        ],
    });
    service("kube-system/kube-dns", kube_dns)
}

pub fn dns_slice(port: u16, endpoints: &[Value]) -> Value {
    let ports = json!([
        { "name": "metrics", "port": 9153 },
        { "name": "dns", "port": port, "protocol": "UDP" },
        { "name": "dns-tcp", "port": port },
    ]);
    endpoint_slice("kube-system/kube-dns", ports, endpoints)
}

pub fn new_name() -> String {
    format!("n{}.example.test", rand::random::<u64>())
}

impl Cluster {
    /// The user `dnsebpf` has the first release's rights, less the optional ones and Nodes.
    pub fn new() -> Self {
        Self::on(Node::new())
    }

    pub fn on(node: Node) -> Self {
        let api = api_server(node.outside(), GATEWAY);
        let own_namespace = json!({ "resourceNames": ["kube-system"] });
        let cluster_wide = json!([
            reading("", &["pods"]),
            reading("networking.k8s.io", &["networkpolicies"]),
            merged(reading("", &["namespaces"]), own_namespace),
        ]);
        let namespaced = json!([
            reading("", &["configmaps", "services"]),
            reading("discovery.k8s.io", &["endpointslices"]),
            { "apiGroups": [""], "resources": ["events"], "verbs": ["create"] },
        ]);
        let objects = [
            grant("dnsebpf", "dnsebpf", cluster_wide),
            grant("kube-system/dnsebpf", "dnsebpf", namespaced),
            [
                dns_service(),
                dns_slice(ENDPOINT_PORT, &[endpoint(CLUSTER_DNS)]),
            ],
        ];
        for object in objects.iter().flatten() {
            api.apply(object);
        }
        Self {
            endpoint: MockDns::start(node.outside(), (CLUSTER_DNS, ENDPOINT_PORT)),
            behind_kube_proxy: node.cluster_dns(),
            upstream: node.upstream(),
            kubeconfig: api.kubeconfig("dnsebpf"),
            api,
            node,
        }
    }

    /// Gives the user `dnsebpf` a further role.
    pub fn grant(&self, name: &str, rules: Value) {
        for object in grant(name, "dnsebpf", rules) {
            self.api.apply(&object);
        }
    }

    /// Grants what the `kubernetes` directive needs.
    pub fn grant_directive_rights(&self) {
        let rules = json!([
            reading("", &["namespaces", "services"]),
            reading("discovery.k8s.io", &["endpointslices"]),
        ]);
        self.grant("directive", rules);
    }

    /// The arguments that run a daemon as the user `dnsebpf`.
    pub fn arguments(&self) -> [&str; 5] {
        [
            "run",
            "--kubeconfig",
            &self.kubeconfig,
            "--node-name",
            NODE_NAME,
        ]
    }

    pub fn daemon(&self, flags: &[&str]) -> Daemon {
        self.node.daemon(&[&self.arguments()[..], flags].concat())
    }

    /// A pod that the API knows.
    pub fn pod(&self, name: &str, labels: Value) -> Pod {
        let made = self.node.pod();
        (self.api).apply(&labelled(pod(name, &[made.ip, made.ip_v6]), labels));
        made
    }

    /// Resets the node's connections to the API server, open ones too.
    pub fn cut_off_api(&self) {
        self.node.nft(
            "table inet outage {
                chain out { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }
                chain in { type filter hook input priority 0; tcp sport 6443 reject with tcp reset; }
            }",
        );
    }

    pub fn reconnect_api(&self) {
        self.node.nft("delete table inet outage");
    }

    pub fn path(&self, client: &Namespace, server: IpAddr) -> Option<Path> {
        let name = new_name();
        let socket = client.connect(Transport::Udp, server).ok()?;
        let socket = socket.timeout(Duration::from_secs(3));
        socket.exchange(&query(&name, RecordType::A)).ok()?;
        let servers = [
            (&self.endpoint, Path::Daemon),
            (&self.behind_kube_proxy, Path::Cni),
            (&self.upstream, Path::HostResolver),
        ];
        let mut asked = servers.into_iter().filter(|(s, _)| s.count(&name) > 0);
        asked.next().map(|(_, path)| path)
    }

    #[track_caller]
    pub fn await_path(&self, pod: &Pod, path: Path) {
        let what = format!("{} to take the path {path:?}", pod.veth);
        wait_within(APPLIES, &what, || self.path(pod, CLUSTER_IP) == Some(path));
    }
}

/// Waits until `name` has exactly these addresses.
#[track_caller]
pub fn await_addresses(client: &Namespace, server: IpAddr, name: &str, expected: &[&str]) {
    let expected: Vec<_> = expected.iter().map(|text| ip(text)).collect();
    wait_within(APPLIES, &format!("{name} to be {expected:?}"), || {
        let mut found = addresses(&client.ask(server, name));
        found.sort();
        found == expected
    });
}

/// Asks until the kernel answers, so that there is a kernel entry to replace.
#[track_caller]
pub fn warm(daemon: &Daemon, pod: &Pod, question: &Message) {
    wait_within(APPLIES, "a kernel hit", || {
        let before = daemon.kernel_hits();
        pod.exchange(Transport::Udp, LOCAL_IP, question);
        daemon.kernel_hits() > before
    });
}
