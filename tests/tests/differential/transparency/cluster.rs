//! A cluster laid out as k3s's is, whose CoreDNS is a pod on another node.

use std::collections::BTreeMap;

use dnsebpf_tests::objects::*;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use super::upstreams::ODDITIES;
use crate::zone;

const COREFILE: &str = r#".:53 {
    acl blocked.test {
        block
    }
    acl filtered.test {
        block type MX
    }
    acl not-for-pods.test {
        block net 10.244.0.0/16
    }
    chaos CoreDNS-1
    rewrite name exact git.test web.default.svc.cluster.local
    rewrite stop {
        name regex (.*)\.pretty\.test {1}.plain.test
        answer name (.*)\.plain\.test {1}.pretty.test
    }
    template ANY AAAA v4.test {
        rcode NOERROR
    }
    template IN A ip.test {
        match ^ip-([0-9]+)-([0-9]+)[.]
        answer "{{ .Name }} 60 IN A 10.0.{{ index .Match 1 }}.{{ index .Match 2 }}"
    }
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        kubeconfig /run/apiserver/admin.kubeconfig default
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    hosts /run/coredns/NodeHosts {
        ttl 60
        fallthrough
    }
    cache 30
    loadbalance
    import /run/coredns/custom/*.override
    forward . /etc/resolv.conf
}
corp.test:53 {
    nsid coredns-1
    forward . 198.51.100.3
}
import /run/coredns/custom/*.server
"#;

const NODE_HOSTS: &str = "172.18.0.2 node-1\n172.18.0.3 node-2.ads.test node-3.blocked.test\n";
const ZONE_FILE: &str = "@ 60 IN SOA ns admin 1 60 60 60 60\nwww 60 IN A 192.0.2.80\n";
const SIDECAR: &str = "127.0.0.1:5353";

const CUSTOM: [(&str, &str); 7] = [
    (
        "shop.override",
        r"rewrite stop {
            name regex (.*)\.shop\.test {1}.eu.shop.test
            answer name (.*)\.eu\.shop\.test {1}.shop.test
        }",
    ),
    (
        "ads.override",
        "template ANY ANY ads.test {\n rcode NXDOMAIN\n}",
    ),
    // Any other name in this zone would loop inside CoreDNS, so we must not make one up.
    (
        "self.server",
        "svc.test:53 {
            rewrite name exact web.svc.test web.default.svc.cluster.local
            forward . 127.0.0.1
        }",
    ),
    (
        "sidecar.server",
        "sidecar.test:53 {\n forward . 127.0.0.1:5353\n}",
    ),
    (
        "second.server",
        "second.test:53 {
            kubernetes second.test {
                kubeconfig /run/apiserver/admin.kubeconfig default
            }
        }",
    ),
    ("zone.server", "zone.test:53 {\n file /run/coredns/zone\n}"),
    (
        "reverse.server",
        "10.20.0.0/16 {\n forward . 198.51.100.3\n}",
    ),
];

pub fn custom_keys() -> BTreeMap<String, String> {
    let mut keys = BTreeMap::from(CUSTOM.map(|(key, text)| (key.to_owned(), text.to_owned())));
    for oddity in ODDITIES {
        let block = format!("{} {{\n forward . {}\n}}", oddity.zone(), oddity.address());
        keys.insert(format!("{}.server", oddity.label), block);
    }
    keys
}

pub struct Cluster {
    pub pod: Pod,
    api: ApiServer,
    dns_pod: Namespace,
    _host_resolver: MockDns,
    node: Node,
}

impl Cluster {
    pub fn new() -> Self {
        let node = Node::new();
        let flags = ["--disable-admission-plugins=ServiceAccount"];
        let host_resolver = node.upstream();
        // It knows no private name, and has other addresses for the rest.
        host_resolver.respond(|request| match request.name.contains(".odd.") {
            true => request.nxdomain(30),
            false => request.address(30, ip("203.0.113.66")),
        });
        let cluster = Self {
            pod: node.pod(),
            api: ApiServer::start(node.outside(), GATEWAY, &flags),
            dns_pod: dns_pod(node.outside()),
            _host_resolver: host_resolver,
            node,
        };
        cluster.create_objects();
        cluster.mount_config_maps();
        cluster
    }

    fn create_objects(&self) {
        let stubs = ODDITIES.iter().map(|it| (it.stub_domain(), [it.address()]));
        let stubs = json!(BTreeMap::from_iter(stubs)).to_string();
        let dns = json!([{ "name": "dns", "port": 53, "protocol": "UDP" }, { "name": "tcp", "port": 53 }]);
        let http = json!([{ "name": "http", "port": 80 }]);
        let with_ip = |ip: &str, ports: &Value| json!({ "clusterIP": ip, "ports": ports });
        let external = json!({ "type": "ExternalName", "externalName": "db.example.test" });
        let coredns = json!({ "Corefile": COREFILE, "NodeHosts": NODE_HOSTS });
        let db = ["10.244.3.1", "10.244.3.2", "10.244.3.3"].map(endpoint);
        let cluster_wide = json!([
            reading("", &["pods", "namespaces"]),
            reading("networking.k8s.io", &["networkpolicies"]),
        ]);
        let namespaced = json!([
            reading("", &["configmaps", "services"]),
            reading("discovery.k8s.io", &["endpointslices"]),
        ]);
        let objects = [
            service(
                "kube-system/kube-dns",
                with_ip(&CLUSTER_IP.to_string(), &dns),
            ),
            endpoint_slice("kube-system/kube-dns", dns, &[endpoint(CLUSTER_DNS)]),
            service("default/web", with_ip("10.96.1.1", &http)),
            service("default/db", with_ip("None", &http)),
            endpoint_slice("default/db", http, &db),
            service("default/outside", external),
            pod("default/client", &[self.pod.ip, self.pod.ip_v6]),
            config_map("kube-system/coredns", coredns),
            config_map("kube-system/coredns-custom", json!(custom_keys())),
            config_map("kube-system/kube-dns", json!({ "stubDomains": stubs })),
        ];
        let rights = [
            grant("dnsebpf", "dnsebpf", cluster_wide),
            grant("kube-system/dnsebpf", "dnsebpf", namespaced),
        ];
        for object in objects.iter().chain(rights.iter().flatten()) {
            self.api.apply(object);
        }
    }

    fn mount_config_maps(&self) {
        self.api.kubeconfig("admin");
        self.dns_pod.write("/run/coredns/NodeHosts", NODE_HOSTS);
        self.dns_pod.write("/run/coredns/zone", ZONE_FILE);
        for (key, text) in custom_keys() {
            let path = format!("/run/coredns/custom/{key}");
            self.dns_pod.write(&path, text);
        }
    }

    /// Starts CoreDNS and its upstreams, which remember nothing of earlier ones.
    pub fn start_dns(&self) -> (Process, Vec<MockDns>) {
        let outside = self.node.outside();
        let mut mocks = vec![
            MockDns::start_on_all(outside, &[UPSTREAM_2, UPSTREAM_3]),
            MockDns::start(&self.dns_pod, SIDECAR),
        ];
        mocks.iter().for_each(|mock| mock.respond(zone::reply));
        mocks.extend(ODDITIES.iter().map(|oddity| oddity.start(outside)));
        let coredns = self.dns_pod.coredns(COREFILE);
        for zone in ["cluster.local", "second.test"] {
            wait_until("CoreDNS to read the API", || {
                let name = format!("n{}.default.svc.{zone}", rand::random::<u32>());
                outside.ask(CLUSTER_DNS, &name).response_code == ResponseCode::NXDomain
            });
        }
        (coredns, mocks)
    }

    /// Runs the daemon with nothing but its credentials, until it serves the pod.
    pub fn install(&self) -> Daemon {
        let kubeconfig = self.api.kubeconfig("dnsebpf");
        let flags = ["run", "--kubeconfig", &kubeconfig, "--node-name", NODE_NAME];
        let daemon = self.node.daemon(&flags);
        wait_until("the pod to be served", || {
            let status = self.status();
            let mut interfaces = status["interfaces"].as_array().into_iter().flatten();
            status["state"] == "serving"
                && status["problems"] == json!([])
                && interfaces.any(|it| it["name"] == self.pod.veth && it["served"] == true)
        });
        daemon
    }

    /// Null until the daemon listens.
    pub fn status(&self) -> Value {
        let output = self.node.dnsebpf(&["status", "--json"]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }
}

/// Moves [`CLUSTER_DNS`] to a namespace with its own loopback and its own resolver.
fn dns_pod(outside: &Namespace) -> Namespace {
    let pod = outside.child(&format!("nameserver {UPSTREAM_2}\n"));
    outside.sysctl("net.ipv4.ip_forward", "1");
    outside.ip(&format!(
        "address del {CLUSTER_DNS}/32 dev lo
         link add dns0 type veth peer name eth0 netns {}
         address add 10.244.1.1/24 dev dns0
         link set dns0 up",
        pod.netns_path()
    ));
    pod.ip(&format!(
        "address add {CLUSTER_DNS}/24 dev eth0
         link set eth0 up
         route add default via 10.244.1.1"
    ));
    pod
}
