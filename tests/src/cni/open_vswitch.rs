//! A real Open vSwitch with its kernel datapath, wired as Antrea and OVN-Kubernetes wire it.
//!
//! ```text
//! pod ── podN ── br-int ── gw0 ── host ── breth0 ── eth0 ── outside
//! ```

use crate::addresses::*;
use crate::namespace::Namespace;
use crate::node::Node;
use crate::paths::tools_dir;
use crate::pod::{BRIDGE, Pod};
use crate::process::Process;
use crate::wait::wait_until;

const ENVIRONMENT: &str = "export OVS_RUNDIR=/run/ovs OVS_LOGDIR=/run/ovs OVS_DBDIR=/run/ovs";

/// Its flows are written here, and stand in for a CNI's. They translate the kube-dns ClusterIPs, and
/// let no flow be opened to a pod.
pub struct OpenVswitch {
    host: Namespace,
    _servers: [Process; 2],
}

impl OpenVswitch {
    /// The database's schema, below the tools directory.
    pub const SCHEMA: &str = "root/usr/share/openvswitch/vswitch.ovsschema";

    /// Takes over the uplink, and `pods` from the node's bridge.
    pub fn install(node: &Node, pods: &[&Pod]) -> Self {
        let schema = tools_dir().join(Self::SCHEMA);
        node.sh(&format!(
            "mkdir /run/ovs; ovsdb-tool create /run/ovs/conf.db '{}'",
            schema.display()
        ));
        let start = |command| node.spawn("sh", &["-c", &format!("{ENVIRONMENT}; exec {command}")]);
        let database = start("ovsdb-server --remote=punix:/run/ovs/db.sock");
        wait_until("the database", || node.path("/run/ovs/db.sock").exists());
        let switch = Self {
            host: Namespace::clone(node),
            _servers: [database, start("ovs-vswitchd")],
        };
        switch.connect(pods);
        switch.add_flows();
        switch
    }

    /// Drops every flow that the pod opens.
    pub fn isolate(&self, pod: &Pod) {
        let veth = &pod.veth;
        self.add(&format!("table=1,priority=40,in_port={veth},actions=drop"));
    }

    fn connect(&self, pods: &[&Pod]) {
        let ports = pods
            .iter()
            .map(|pod| format!("-- add-port br-int {} ", pod.veth));
        let ports: String = ports.collect();
        self.host.sh(&format!(
            "{ENVIRONMENT}
             ip link delete {BRIDGE}
             ip address flush dev eth0
             ovs-vsctl --timeout=120 init \
                -- add-br breth0 -- add-port breth0 eth0 \
                -- set bridge breth0 other_config:hwaddr=$(cat /sys/class/net/eth0/address) \
                -- add-br br-int -- set-fail-mode br-int secure {ports} \
                -- add-port br-int gw0 -- set interface gw0 type=internal"
        ));
        self.host.ip(&format!(
            "address add 10.244.0.1/24 dev gw0
             address add fd00:10:244::1/64 dev gw0 nodad
             link set gw0 up
             address add {NODE_IP}/24 dev breth0
             address add {NODE_IP_V6}/64 dev breth0 nodad
             link set breth0 up
             route replace default via {GATEWAY} dev breth0
             route replace default via {GATEWAY_V6} dev breth0"
        ));
    }

    fn add_flows(&self) {
        let mut flows = "table=0,priority=0,actions=normal
                         table=1,priority=30,ct_state=+trk-new,actions=normal
                         table=1,priority=20,in_port=gw0,actions=drop
                         table=2,actions=normal\n"
            .to_owned();
        for (protocol, destination, backend) in [
            ("udp", format!("nw_dst={CLUSTER_IP}"), CLUSTER_DNS),
            ("tcp", format!("nw_dst={CLUSTER_IP}"), CLUSTER_DNS),
            ("udp6", format!("ipv6_dst={CLUSTER_IP_V6}"), CLUSTER_DNS_V6),
            ("tcp6", format!("ipv6_dst={CLUSTER_IP_V6}"), CLUSTER_DNS_V6),
        ] {
            flows += &format!(
                "table=0,priority=10,{protocol},actions=ct(zone=1,nat,table=1)
                 table=1,priority=10,{protocol},{destination},actions=ct(zone=1,commit,nat(dst={backend}),table=2)
                 table=1,priority=0,{protocol},actions=ct(zone=1,commit,table=2)\n"
            );
        }
        self.add(&flows);
    }

    fn add(&self, flows: &str) {
        let script = format!("{ENVIRONMENT}; ovs-ofctl add-flows br-int -");
        self.host.pipe("sh", &["-ec", &script], flows);
    }
}
