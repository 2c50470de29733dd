//! Reads CiliumNetworkPolicy and CiliumClusterwideNetworkPolicy.
//!
//! Cilium drops an object that has any invalid rule, and what that allows is then not allowed. So
//! all of an object is checked, even the parts that cannot concern DNS.

use std::cell::Cell;

use super::{
    ACCOUNT_LABEL, CLUSTER_LABEL, CLUSTER_NAME, L7_PROXY, NAMESPACE_LABEL, NAMESPACE_LABELS,
    NODE_LABELS,
};
use crate::policy::condition::{Comparison, Condition, Field};
use crate::policy::form::{Action, Direction, Policy, Rule, Section};
use crate::policy::json::{Json, Object, Read, shortened};
use crate::policy::truth::Doubt;

/// Denies come before every allow, NetworkPolicy's too.
const DENY_ORDER: f64 = 0.0;
const MAX_PORTS: usize = 40;

/// The fields that name peers, after `to` or `from`. A rule may use only one.
const PEER_FIELDS: [&str; 8] = [
    "Endpoints",
    "Entities",
    "CIDR",
    "CIDRSet",
    "Nodes",
    "Groups",
    "Services",
    "FQDNs",
];

pub fn policy(object: Object) -> Read<Policy> {
    let mut specs = object.root.get("specs").list()?;
    specs.extend(object.spec.is_set().then_some(object.spec));
    let subjects = specs.iter().map(|spec| subject(object, *spec));
    let subjects = subjects.collect::<Read<Vec<_>>>()?;
    let reader = Reader {
        object,
        needs_proxy: Cell::default(),
        needs_node_labels: Cell::default(),
    };
    let sections = reader.sections(&specs, &subjects);
    Ok(Policy::of(sections.unwrap_or_else(|why| {
        Section::leaving(&Condition::any(subjects), &why)
    })))
}

fn subject(object: Object, spec: Json) -> Read<Condition> {
    let (pods, nodes) = (spec.get("endpointSelector"), spec.get("nodeSelector"));
    match (pods.is_set(), nodes.is_set()) {
        (true, false) => {
            let selector = pods.selector_with(|key, comparison| {
                // Cilium may replace a namespace that is named here with the object's own.
                let excludes_own = object
                    .namespace
                    .is_some_and(|own| !comparison.holds_for(Some(own)));
                match excludes_own && split_source(key).1 == NAMESPACE_LABEL {
                    true => Ok(Condition::Unknown(Doubt::Implementation)),
                    false => label(key, comparison),
                }
            })?;
            Ok(Condition::IsPod.and(selector))
        }
        (false, true) if object.namespace.is_none() => node_selector(nodes),
        _ => Err("a rule must have either `endpointSelector` or `nodeSelector`".to_owned()),
    }
}

struct Reader<'a> {
    object: Object<'a>,
    /// Whether the object is invalid unless a setting is on.
    needs_proxy: Cell<bool>,
    needs_node_labels: Cell<bool>,
}

impl Reader<'_> {
    fn sections(&self, specs: &[Json], subjects: &[Condition]) -> Read<Vec<Section>> {
        let lists = ["egress", "egressDeny", "ingress", "ingressDeny"];
        let others = "endpointSelector nodeSelector enableDefaultDeny labels description log";
        for spec in specs {
            spec.only(&format!("{} {others}", lists.join(" ")))?;
        }
        // `ingress: []` is a common try at default deny, and does nothing in any version. After an
        // edit that Cilium refuses, though, the earlier rules may still hold.
        let has_rules = |spec: &Json| lists.iter().any(|list| spec.get(list).is_filled());
        let generation = self.object.root.get("metadata").get("generation");
        if generation.number()? <= Some(1.0) && !specs.iter().any(has_rules) {
            return Ok(Vec::new());
        }
        let is_refused = |it: &Json| {
            it.get("type").text() == Ok("Valid") && it.get("status").text() == Ok("False")
        };
        let conditions = self.object.root.get("status").get("conditions").list();
        if conditions.unwrap_or_default().iter().any(is_refused) {
            return Err("Cilium has found it invalid".to_owned());
        }
        let mut sections = Vec::new();
        for (spec, subject) in specs.iter().zip(subjects) {
            if !has_rules(spec) {
                return Err("a rule has neither egress nor ingress".to_owned());
            }
            for direction in Direction::BOTH {
                sections.extend(self.direction(*spec, subject, direction)?);
            }
        }
        let needs = [
            (L7_PROXY, &self.needs_proxy),
            (NODE_LABELS, &self.needs_node_labels),
        ];
        let needs = needs.iter().filter(|(_, is_needed)| is_needed.get());
        let is_valid =
            Condition::all(needs.map(|(key, _)| Field::Setting((*key).to_owned()).is("true")));
        for rule in sections.iter_mut().flat_map(|section| &mut section.rules) {
            if rule.action == Action::Allow {
                rule.server = std::mem::take(&mut rule.server).and(is_valid.clone());
            }
        }
        Ok(sections)
    }

    fn direction(
        &self,
        spec: Json,
        subject: &Condition,
        direction: Direction,
    ) -> Read<[Section; 2]> {
        let name = direction.pick("egress", "ingress");
        let (allows, denies) = (
            spec.get(name),
            spec.get(direction.pick("egressDeny", "ingressDeny")),
        );
        let mut rules = allows
            .each(|json| self.rule(direction, Action::Allow, json))?
            .concat();
        rules.extend(
            denies
                .each(|json| self.rule(direction, Action::Deny, json))?
                .concat(),
        );
        let (denials, others) = rules
            .into_iter()
            .partition(|rule| rule.action == Action::Deny);
        let wants_isolation = spec
            .get("enableDefaultDeny")
            .only("egress ingress")?
            .get(name)
            .flag()?;
        let section = Section {
            direction,
            subject: subject.clone(),
            ..Section::default()
        };
        Ok([
            Section {
                order: Some(DENY_ORDER),
                rules: denials,
                ..section.clone()
            },
            Section {
                isolates: allows.is_filled() || denies.is_filled() || wants_isolation == Some(true),
                waives_isolation: wants_isolation == Some(false),
                rules: others,
                ..section
            },
        ])
    }

    fn rule(&self, direction: Direction, action: Action, rule: Json) -> Read<Vec<Rule>> {
        let (mut peers, mut has_empty_peers) = (Vec::new(), false);
        let mut rules = Vec::new();
        let doubtful_denial = |peer: Condition, port| {
            Rule::new(
                direction,
                Action::Deny,
                peer.and(Condition::Unknown(Doubt::Implementation)),
                port,
            )
        };
        for (name, json) in rule.entries()?.filter(|(_, json)| json.is_set()) {
            match name.strip_prefix(direction.pick("to", "from")) {
                // It narrows every rule that selects the same pods.
                Some("Requires") => {
                    let required = Condition::all(json.each(|it| it.selector_with(label))?);
                    rules.push(doubtful_denial(!required, Condition::Always));
                }
                Some(field) if PEER_FIELDS.contains(&field) => match json.is_filled() {
                    true => peers.push(self.peers(direction, field, json)?),
                    false => has_empty_peers = true,
                },
                _ if ["toPorts", "icmps", "authentication"].contains(&name) => {}
                _ => return Err(format!("the field `{}` is not known", shortened(name))),
            }
        }
        let (to_ports, has_icmp) = (rule.get("toPorts"), rule.get("icmps").is_filled());
        if peers.len() > 1 || (has_icmp && to_ports.is_filled()) {
            return Err("a rule combines fields that Cilium does not allow together".to_owned());
        }
        let peer = match peers.pop() {
            Some(peer) => peer,
            None if has_icmp || !to_ports.is_filled() => Condition::Never,
            // An empty list selects nothing now, and once selected all.
            None if has_empty_peers => Condition::Unknown(Doubt::Implementation),
            None => Condition::Always,
        };
        let ports = to_ports.each(|json| self.ports(direction, json))?;
        let proxied = Condition::any(
            ports
                .iter()
                .filter(|it| it.is_proxied)
                .map(|it| it.udp.clone()),
        );
        if rule.get("toFQDNs").is_filled() || ports.iter().any(|it| it.has_dns_rules) {
            rules.push(Rule::must_see_dns());
        }
        let port = Condition::any_if_listed(ports.into_iter().map(|it| it.udp).collect())
            .and((!has_icmp).into());
        // A check that we cannot make holds even where another rule allows the same traffic.
        let mode = rule
            .get("authentication")
            .only("mode")?
            .get("mode")
            .text()?;
        let checked = if matches!(mode, "" | "disabled") {
            proxied
        } else {
            port.clone()
        };
        rules.push(doubtful_denial(peer.clone(), checked));
        rules.push(Rule::new(direction, action, peer, port));
        Ok(rules)
    }

    fn peers(&self, direction: Direction, field: &str, list: Json) -> Read<Condition> {
        let peers = match (field, direction) {
            ("Endpoints", _) => list.each(|json| self.endpoints(json))?,
            ("Entities", _) => {
                let names = list.texts()?;
                let has = |name| names.iter().any(|it| it == name);
                let mut entities = list.each(|name| entity(name.text()?))?;
                entities.extend((has("host") && has("remote-node")).then_some(Condition::IsNode));
                entities
            }
            ("CIDR", _) => list.nets()?,
            ("CIDRSet", _) => list.each(cidr_set)?,
            ("Nodes", _) => {
                self.needs_node_labels.set(true);
                // Only other nodes match, and a server may be on this one.
                let remote = Condition::Unknown(Doubt::Address);
                list.each(|json| Ok(node_selector(json)?.and(remote.clone())))?
            }
            ("Groups", _) => vec![Condition::unknown_addresses()],
            ("Services", Direction::Egress) => list.each(|json| self.service(json))?,
            ("FQDNs", Direction::Egress) => Vec::new(),
            _ => return list.unexpected(),
        };
        Ok(Condition::any(peers))
    }

    fn endpoints(&self, selector: Json) -> Read<Condition> {
        let (names_namespace, is_reserved) = (Cell::new(false), Cell::new(false));
        let labels = selector.selector_with(|key, comparison| {
            match split_source(key) {
                ("reserved", _) => is_reserved.set(true),
                (_, key) if key == NAMESPACE_LABEL || key.starts_with(NAMESPACE_LABELS) => {
                    names_namespace.set(true)
                }
                _ => {}
            }
            label(key, comparison)
        })?;
        Ok(match (is_reserved.get(), names_namespace.get()) {
            (true, _) => labels,
            (false, true) => Condition::IsPod.and(labels),
            (false, false) => {
                Condition::all([Condition::IsPod, self.object.own_namespace(), labels])
            }
        })
    }

    /// With no namespace, this names Services in any.
    fn service(&self, service: Json) -> Read<Condition> {
        let (field, it) = service.one_of("k8sService k8sServiceSelector")?;
        let service = match field {
            "k8sService" => Field::Service.is(it
                .only("serviceName namespace")?
                .get("serviceName")
                .text()?),
            _ => (it.only("selector namespace")?.get("selector"))
                .selector(|key| Field::ServiceLabel(split_source(key).1.to_owned()))?,
        };
        let is_selected = Condition::IsPod.or(Condition::Unknown(Doubt::Implementation));
        Ok(self
            .object
            .backend_of(it.get("namespace").text()?, service)
            .and(is_selected))
    }

    fn ports(&self, direction: Direction, json: Json) -> Read<Ports> {
        let proxies = [
            "listener",
            "terminatingTLS",
            "originatingTLS",
            "serverNames",
        ];
        json.only(&format!("ports rules {}", proxies.join(" ")))?;
        let rules = json.get("rules").only("dns http kafka l7proto l7")?;
        let has_dns_rules = rules.get("dns").is_filled();
        let has_tcp_rules = rules
            .entries()?
            .any(|(name, it)| name != "dns" && it.is_filled());
        let listed = json.get("ports").each(port)?;
        let udp = match listed.len() {
            0 => Condition::Unknown(Doubt::Implementation),
            1..=MAX_PORTS => Condition::any(listed),
            _ => return Err(format!("a rule has more than {MAX_PORTS} ports")),
        };
        let is_ingress = direction == Direction::Ingress;
        if (has_tcp_rules && udp != Condition::Never)
            || (is_ingress && (has_dns_rules || json.get("listener").is_set()))
        {
            return Err("a rule has L7 rules where Cilium does not allow them".to_owned());
        }
        self.needs_proxy
            .set(self.needs_proxy.get() || has_dns_rules || has_tcp_rules);
        let is_proxied = proxies.iter().any(|field| json.get(field).is_filled());
        Ok(Ports {
            udp,
            has_dns_rules,
            is_proxied,
        })
    }
}

/// An item of `toPorts`.
struct Ports {
    udp: Condition,
    has_dns_rules: bool,
    /// Whether the traffic goes through Envoy.
    is_proxied: bool,
}

fn port(json: Json) -> Read<Condition> {
    let protocol = json.only("port endPort protocol")?.get("protocol");
    let is_udp = match protocol.text()?.to_uppercase().as_str() {
        "" | "ANY" | "UDP" => true,
        "TCP" | "SCTP" | "VRRP" | "IGMP" | "GRE" | "IPIP" | "IPV6" | "ESP" | "AH" => false,
        _ => return protocol.unexpected(),
    };
    let text = json.get("port").text()?;
    let last = json.get("endPort").if_set(Json::port)?.unwrap_or_default();
    let ports = match text.parse::<u16>() {
        Ok(0) if last == 0 => Condition::Always,
        // With a zero in front, Cilium would read it as octal.
        Ok(first) if first.to_string() == text => Condition::Ports(first, last.max(first)),
        Err(_) if text.contains(char::is_alphabetic) => Condition::PortName(text.to_lowercase()),
        _ => return json.unexpected(),
    };
    Ok(ports.and(is_udp.into()))
}

fn cidr_set(set: Json) -> Read<Condition> {
    set.only("cidr except cidrGroupRef cidrGroupSelector")?;
    let excluded = set.get("except").each(Json::net)?;
    let has_group = set.get("cidrGroupRef").is_filled() || set.get("cidrGroupSelector").is_set();
    let included = match set.get("cidr").text()? {
        "" if has_group => Condition::unknown_addresses(),
        text => match set.get("cidr").net()? {
            net if !has_group
                && text.contains('/')
                && excluded.iter().all(|it| net.contains(it)) =>
            {
                Condition::Net(net)
            }
            _ => return set.unexpected(),
        },
    };
    Ok(included.and(!Condition::any(excluded.into_iter().map(Condition::Net))))
}

fn entity(name: &str) -> Read<Condition> {
    let in_cluster = Condition::IsPod.or(Condition::IsNode);
    let some = Condition::Unknown(Doubt::Address);
    Ok(match name {
        "all" => Condition::Always,
        "cluster" | "cluster-mesh" => in_cluster,
        "world" => !in_cluster,
        "world-ipv4" => (!in_cluster).and(Condition::every_ipv4()),
        "world-ipv6" => (!in_cluster).and(Condition::every_ipv6()),
        "host" | "remote-node" => Condition::IsNode.and(some),
        "kube-apiserver" => (!Condition::IsPod).and(some),
        "health" | "ingress" | "init" | "none" | "unmanaged" => Condition::Never,
        _ => return Err(format!("the entity `{}` is not known", shortened(name))),
    })
}

/// A key's source, and the rest of it.
fn split_source(key: &str) -> (&str, &str) {
    key.split_once(':').unwrap_or(("any", key))
}

fn label(key: &str, comparison: Comparison) -> Read<Condition> {
    let field = match split_source(key) {
        ("reserved", name) => return Ok(entity(name)?.and(comparison.holds_for(Some("")).into())),
        ("k8s" | "any", NAMESPACE_LABEL) => Field::Namespace,
        ("k8s" | "any", ACCOUNT_LABEL) => Field::Account,
        ("k8s" | "any", CLUSTER_LABEL) => Field::Setting(CLUSTER_NAME.to_owned()),
        ("k8s" | "any", key) => match key.strip_prefix(NAMESPACE_LABELS) {
            Some(key) => Field::namespace_label(key),
            None => Field::PodLabel(key.to_owned()),
        },
        _ => return Ok(Condition::Unknown(Doubt::IdentityLabel)),
    };
    Ok(Condition::Label(field, comparison))
}

fn node_selector(selector: Json) -> Read<Condition> {
    let labels = selector.selector_with(|key, comparison| {
        Ok(match split_source(key) {
            ("k8s" | "any" | "node", key) => {
                Condition::Label(Field::NodeLabel(key.to_owned()), comparison)
            }
            _ => Condition::Unknown(Doubt::IdentityLabel),
        })
    })?;
    Ok(Condition::IsNode.and(labels))
}
