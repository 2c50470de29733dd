//! The resolv.conf that kubelet makes for a pod.

use std::net::IpAddr;

use crate::config::Zone;
use crate::config::resolv_conf::{Keyword, arguments, nameservers};
use crate::kube::{DnsPolicy, PodDns};

const CLUSTER_NDOTS: usize = 5;
/// libc's limit.
const MAX_NDOTS: usize = 15;
/// kubelet's limit.
const MAX_SEARCH_DOMAINS: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct ResolvConf {
    /// The first one. `None` stands for kubelet's `clusterDNS`.
    pub nameserver: Option<IpAddr>,
    pub search: Vec<String>,
    pub ndots: usize,
    pub has_edns: bool,
}

impl ResolvConf {
    /// `node` is the text of the file that kubelet starts from.
    pub fn of_pod(pod: &PodDns, namespace: &str, domain: &Zone, node: &str) -> Self {
        let mut file = match (pod.dns_policy, pod.host_network) {
            (DnsPolicy::None, _) => Self::parse(""),
            (DnsPolicy::Default, _) | (DnsPolicy::ClusterFirst, true) => Self::parse(node),
            (DnsPolicy::ClusterFirst | DnsPolicy::ClusterFirstWithHostNet, _) => {
                Self::for_cluster(namespace, domain, Self::parse(node).search)
            }
        };
        let config = &pod.dns_config;
        if pod.dns_policy == DnsPolicy::None {
            file.nameserver = config.nameservers.first().and_then(|it| it.parse().ok());
        }
        file.add_domains(config.searches.iter().map(String::as_str));
        for option in &config.options {
            file.set_option(&option.name, option.value.as_deref().unwrap_or_default());
        }
        file
    }

    fn for_cluster(namespace: &str, domain: &Zone, of_node: Vec<String>) -> Self {
        let mut file = Self {
            ndots: CLUSTER_NDOTS,
            ..Self::parse("")
        };
        let own = [format!("{namespace}.svc."), "svc.".into(), String::new()];
        let own = own.map(|labels| format!("{labels}{domain}"));
        file.add_domains(own.iter().map(String::as_str));
        // Our own pod's file stands in for the node's, and may have cluster domains of its own.
        let is_outside = |it: &&str| !it.parse().is_ok_and(|it: Zone| domain.contains(it.wire()));
        file.add_domains(of_node.iter().map(String::as_str).filter(is_outside));
        file
    }

    fn parse(text: &str) -> Self {
        let mut file = Self {
            nameserver: nameservers(text).first().map(|server| server.ip()),
            search: Vec::new(),
            ndots: 1,
            has_edns: false,
        };
        let lines = |keyword| text.lines().filter_map(move |it| arguments(it, keyword));
        file.add_domains(lines(Keyword::Search).next_back().into_iter().flatten());
        for option in lines(Keyword::Options).flatten() {
            let (name, value) = option.split_once(':').unwrap_or((option, ""));
            file.set_option(name, value);
        }
        file
    }

    fn add_domains<'a>(&mut self, domains: impl Iterator<Item = &'a str>) {
        for domain in domains.map(|domain| domain.trim_end_matches('.')) {
            let is_new = !domain.is_empty() && !self.search.iter().any(|known| known == domain);
            if is_new && self.search.len() < MAX_SEARCH_DOMAINS {
                self.search.push(domain.to_owned());
            }
        }
    }

    fn set_option(&mut self, name: &str, value: &str) {
        match name {
            "ndots" => self.ndots = value.parse().unwrap_or(self.ndots).min(MAX_NDOTS),
            "edns0" => self.has_edns = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_policy_starts_from_its_own_file_and_the_config_is_added() {
        let node =
            "nameserver 192.0.2.1\nsearch old\nsearch corp. x.svc.k8s\noptions ndots:3 edns0";
        let cluster = "shop.svc.k8s svc.k8s k8s corp";
        let config = json!({
            "nameservers": ["192.0.2.2"],
            "searches": ["corp", "own."],
            "options": [{"name": "ndots", "value": "2"}, {"name": "rotate"}],
        });
        let of_node = "Some(192.0.2.1) corp x.svc.k8s 3 true";
        for (spec, expected) in [
            (json!({}), format!("None {cluster} 5 false")),
            (
                json!({"dnsConfig": config}),
                format!("None {cluster} own 2 false"),
            ),
            (json!({"dnsPolicy": "Default"}), of_node.into()),
            (json!({"hostNetwork": true}), of_node.into()),
            (
                json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
                format!("None {cluster} 5 false"),
            ),
            (
                json!({"dnsPolicy": "None", "dnsConfig": config}),
                "Some(192.0.2.2) corp own 2 false".into(),
            ),
        ] {
            let pod = serde_json::from_value(spec).unwrap();
            let file = ResolvConf::of_pod(&pod, "shop", &"k8s".parse().unwrap(), node);
            let (server, search) = (file.nameserver, file.search.join(" "));
            let found = format!("{server:?} {search} {} {}", file.ndots, file.has_edns);
            assert_eq!(found, expected);
        }
    }
}
