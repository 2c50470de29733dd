//! Reads Calico's objects as Felix does, which fills in no defaults.

use super::selector::{self, Vocabulary};
use super::{ACCOUNT_LABEL, NAMESPACE_LABEL};
use crate::policy::condition::{Comparison, Condition, Field};
use crate::policy::form::{
    Action, Definition, Direction, HostEndpoint, Policy, Rule, Section, Stage, Tier, TierSpec,
};
use crate::policy::json::{Json, Object, Read};
use crate::policy::truth::Doubt;
use crate::policy::vendors::kubernetes::policy_types;

/// Calico gives this label to namespaces and service accounts.
const NAME_LABEL: &str = "projectcalico.org/name";
const UDP: f64 = 17.0;
/// For all of one object's selectors. Parsing takes about forty times their length in memory.
const MAX_SELECTOR_BYTES: usize = 128 << 10;

pub fn tier(object: Object) -> Read<Policy> {
    let spec = object.spec.only("order defaultAction")?;
    let isolates = match spec.get("defaultAction").text()? {
        "" | "Deny" => true,
        "Pass" => false,
        _ => return spec.get("defaultAction").unexpected(),
    };
    let order = spec.get("order").number()?;
    Ok(Policy::defining(Definition::Tier(TierSpec {
        order,
        isolates,
    })))
}

pub fn network_set(object: Object) -> Read<Policy> {
    let is_known = object.spec.only("nets allowedEgressDomains").is_ok();
    let nets = object.spec.get("nets").nets().ok().filter(|_| is_known);
    Ok(Policy::defining(Definition::NetworkSet {
        labels: object.root.get("metadata").get("labels").labels()?,
        addresses: nets.map_or_else(Condition::unknown_addresses, Condition::any),
        has_domains: !is_known || object.spec.get("allowedEgressDomains").is_filled(),
    }))
}

pub fn host_endpoint(object: Object) -> Read<Policy> {
    let spec = object
        .spec
        .only("node interfaceName expectedIPs profiles ports")?;
    let profiles = spec.get("profiles").texts()?;
    Ok(Policy::defining(Definition::HostEndpoint(HostEndpoint {
        labels: object.root.get("metadata").get("labels").labels()?,
        is_local: spec.get("node").text()? == object.scope.node,
        allows_by_default: profiles
            .first()
            .is_some_and(|it| it == "projectcalico-default-allow"),
    })))
}

pub fn policy(object: Object) -> Read<Policy> {
    let is_selector = |name: &str| name == "selector" || name.ends_with("Selector");
    if object.spec.text_bytes(is_selector) > MAX_SELECTOR_BYTES {
        return Err("its selectors are too long".to_owned());
    }
    let subject = subject(object.spec)?;
    let sections = sections(object, &subject);
    // What is not understood may concern forwarded traffic too.
    Ok(Policy::of(sections.unwrap_or_else(|why| {
        let mut sections = Section::leaving(&subject, &why);
        if !matches!(stage(object.spec), Ok(Stage::Local)) {
            sections.iter_mut().for_each(|it| it.stage = Stage::Forward);
        }
        sections
    })))
}

fn subject(spec: Json) -> Read<Condition> {
    let (namespaces, accounts) = (
        spec.get("namespaceSelector"),
        spec.get("serviceAccountSelector"),
    );
    let mut words = endpoint_words();
    if namespaces.is_filled() || accounts.is_filled() {
        words.all = Condition::IsPod;
    }
    let mut namespace_words = namespace_words();
    // Felix gives `global()` its meaning only in rules.
    namespace_words.global = namespace_words
        .global
        .or(Condition::Unknown(Doubt::Implementation));
    let parts = [
        parsed(spec.get("selector"), &words)?,
        parsed(namespaces, &namespace_words)?,
        parsed(accounts, &account_words(Condition::IsPod))?,
    ];
    Ok(Condition::all(parts.into_iter().flatten()))
}

/// Felix drops a policy that has any invalid rule, so both directions are always read.
fn sections(object: Object, subject: &Condition) -> Read<Vec<Section>> {
    let known = "tier order selector serviceAccountSelector types egress ingress performanceHints";
    let spec = object.spec.only(&match object.namespace {
        Some(_) => known.to_owned(),
        None => format!("{known} namespaceSelector doNotTrack preDNAT applyOnForward"),
    })?;
    let types = policy_types(spec.get("types"))?;
    let mut sections = Vec::new();
    for direction in Direction::BOTH {
        let listed = spec.get(direction.pick("egress", "ingress"));
        let mut rules = Vec::from_iter(
            listed
                .each(|json| rule(object, json))?
                .into_iter()
                .flatten(),
        );
        if direction == Direction::Egress {
            rules.push(domain_rule(object, listed)?);
        }
        let section = Section {
            direction,
            subject: subject.clone(),
            tier: match spec.get("tier").text()? {
                "" => Tier::Default,
                name => Tier::Named(name.to_owned()),
            },
            order: spec.get("order").number()?,
            isolates: true,
            stage: stage(spec)?,
            rules,
            ..Section::default()
        };
        if types.is_empty() || types.contains(&direction) {
            sections.push(section);
        }
    }
    Ok(sections)
}

fn stage(spec: Json) -> Read<Stage> {
    let is_on = |field| Read::Ok(spec.get(field).flag()? == Some(true));
    Ok(
        match (
            is_on("doNotTrack")?,
            is_on("preDNAT")?,
            is_on("applyOnForward")?,
        ) {
            (true, ..) => Stage::Untracked,
            (_, true, _) => Stage::PreDnat,
            (.., true) => Stage::Forward,
            _ => Stage::Local,
        },
    )
}

/// Calico Enterprise learns addresses from DNS for a rule that names domains or selects a set of them.
fn domain_rule(object: Object, rules: Json) -> Read<Rule> {
    let mut selectors = rules.each(|rule| {
        let destination = rule.get("destination");
        Ok(match destination.get("domains").is_filled() {
            true => None,
            false => Some(selected(object, destination)?.unwrap_or(Condition::Never)),
        })
    })?;
    selectors.dedup();
    let selectors = selectors.into_iter().collect::<Option<Vec<_>>>();
    let server = match selectors.map(Condition::any) {
        None => Condition::Always,
        Some(Condition::Never) => Condition::Never,
        Some(selector) => Condition::SelectsDomains(Box::new(selector)),
    };
    Ok(Rule {
        server,
        ..Rule::must_see_dns()
    })
}

/// `None` for one that only logs.
fn rule(object: Object, rule: Json) -> Read<Option<Rule>> {
    rule.only(
        "action ipVersion protocol notProtocol icmp notICMP source destination http metadata",
    )?;
    let (source, destination) = (rule.get("source"), rule.get("destination"));
    let has_ports = |end: Json| end.get("ports").is_filled() || end.get("notPorts").is_filled();
    if (has_ports(source) || has_ports(destination)) && !rule.get("protocol").is_set() {
        return Err("a rule has ports and no protocol".to_owned());
    }
    let protocol = rule.get("protocol").if_set(is_udp)?.unwrap_or(true)
        && !rule.get("notProtocol").if_set(is_udp)?.unwrap_or(false)
        && !rule.get("icmp").is_set()
        && !rule.get("notICMP").is_set();
    let family = match rule.get("ipVersion").number()? {
        None => Condition::Always,
        Some(4.0) => Condition::every_ipv4(),
        Some(6.0) => Condition::every_ipv6(),
        Some(_) => return rule.get("ipVersion").unexpected(),
    };
    let doubt_if = |is_so: bool, doubt| Condition::Unknown(doubt).or((!is_so).into());
    let source_service = service(object, source)?.map(|(namespace, _)| {
        Field::Namespace
            .is(namespace)
            .and(Condition::Unknown(Doubt::Reference))
    });
    let client = Condition::all([
        addresses(object, source)?,
        source_service.unwrap_or_default(),
        doubt_if(has_ports(source), Doubt::SourcePort),
    ]);
    let backend = service(object, destination)?
        .map(|(namespace, name)| object.backend_of(namespace, Field::Service.is(name)));
    let server = Condition::all([
        protocol.into(),
        family,
        addresses(object, destination)?,
        backend.unwrap_or_default(),
        Condition::any_if_listed(destination.get("ports").each(port)?),
        !Condition::any(destination.get("notPorts").each(port)?),
        (!destination.get("domains").is_filled()).into(),
        doubt_if(rule.get("http").is_set(), Doubt::Implementation),
    ]);
    let action = match rule.get("action").text()? {
        "Allow" => Action::Allow,
        "Deny" => Action::Deny,
        "Pass" => Action::Pass,
        "Log" => return Ok(None),
        _ => return rule.get("action").unexpected(),
    };
    Ok(Some(Rule {
        action,
        client,
        server,
    }))
}

fn addresses(object: Object, end: Json) -> Read<Condition> {
    end.only("nets notNets selector notSelector namespaceSelector serviceAccounts services ports notPorts domains")?;
    let selects = |selector| Condition::Selects(Box::new(selector));
    let selector = match (
        selected(object, end)?,
        parsed(end.get("notSelector"), &endpoint_words())?,
    ) {
        (Some(selector), excluded) => selects(selector.and(!excluded.unwrap_or(Condition::Never))),
        (None, Some(excluded)) => !selects(excluded),
        (None, None) => Condition::Always,
    };
    // A rule is left out for a family that its `notNets` do not mention.
    let excluded = end.get("notNets").each(Json::net)?;
    let mentions = |is_ipv4| excluded.iter().any(|net| net.addr().is_ipv4() == is_ipv4);
    let family = match (mentions(true), mentions(false)) {
        (true, false) => Condition::every_ipv4(),
        (false, true) => Condition::every_ipv6(),
        _ => Condition::Always,
    };
    Ok(Condition::all([
        Condition::any_if_listed(end.get("nets").nets()?),
        family,
        !Condition::any(excluded.into_iter().map(Condition::Net)),
        selector,
    ]))
}

/// What an end's selectors ask for, if they ask for anything.
fn selected(object: Object, end: Json) -> Read<Option<Condition>> {
    let accounts = end.get("serviceAccounts").only("names selector")?;
    let names = accounts.get("names").texts()?;
    let mut parts = Vec::from_iter(parsed(end.get("selector"), &endpoint_words())?);
    parts.extend(parsed(
        accounts.get("selector"),
        &account_words(Condition::Always),
    )?);
    parts.extend(
        (!names.is_empty()).then_some(Condition::Label(Field::Account, Comparison::In(names))),
    );
    let has_selector = !parts.is_empty() || end.get("notSelector").is_filled();
    match parsed(end.get("namespaceSelector"), &namespace_words())? {
        Some(namespaces) => parts.insert(0, namespaces),
        None if has_selector && object.namespace.is_some() => {
            parts.insert(0, object.own_namespace())
        }
        None => {}
    }
    Ok((!parts.is_empty()).then(|| Condition::all(parts)))
}

fn service<'a>(object: Object<'a>, end: Json<'a>) -> Read<Option<(&'a str, &'a str)>> {
    end.get("services")
        .if_set(|service| object.namespaced_name(service.only("name namespace")?))
}

fn is_udp(protocol: Json) -> Read<bool> {
    let Ok(name) = protocol.text() else {
        return Ok(protocol.number()? == Some(UDP));
    };
    match name.to_uppercase().as_str() {
        "UDP" => Ok(true),
        "TCP" | "SCTP" | "ICMP" | "ICMPV6" | "UDPLITE" => Ok(false),
        number => (number.parse::<u8>())
            .map_or_else(|_| protocol.unexpected(), |it| Ok(f64::from(it) == UDP)),
    }
}

/// A number, a range such as "50:60", or a name.
fn port(port: Json) -> Read<Condition> {
    let Ok(text) = port.text() else {
        return Ok(Condition::Ports(port.port()?, port.port()?));
    };
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(Condition::Ports(first, last)),
        _ if text.contains(char::is_alphabetic) && !text.contains(':') => {
            Ok(Condition::PortName(text.to_owned()))
        }
        _ => port.unexpected(),
    }
}

/// `None` if the field is empty.
fn parsed(field: Json, vocabulary: &Vocabulary) -> Read<Option<Condition>> {
    let text = Some(field.text()?).filter(|text| !text.is_empty());
    text.map(|text| selector::parse(text, vocabulary))
        .transpose()
}

fn endpoint_words() -> Vocabulary {
    let compare = |key: &str, comparison: Comparison| {
        if let Some(key) = key.strip_prefix("pcns.") {
            return (namespace_words().compare)(key, comparison);
        }
        if let Some(key) = key.strip_prefix("pcsa.") {
            return (account_words(Condition::Always).compare)(key, comparison);
        }
        let own_label = Field::PodLabel(key.to_owned());
        match key {
            NAMESPACE_LABEL => Condition::Label(Field::Namespace, comparison),
            ACCOUNT_LABEL => Condition::Label(Field::Account, comparison),
            "projectcalico.org/orchestrator" if comparison.holds_for(Some("k8s")) => {
                Condition::IsPod.or(Condition::Label(own_label, comparison))
            }
            "projectcalico.org/orchestrator" => {
                (!Condition::IsPod).and(Condition::Label(own_label, comparison))
            }
            _ => Condition::Label(own_label, comparison),
        }
    };
    Vocabulary {
        compare,
        all: Condition::Always,
        global: Condition::Always,
    }
}

fn namespace_words() -> Vocabulary {
    let has_namespace = Condition::Label(Field::Namespace, Comparison::Exists);
    Vocabulary {
        compare: |key, comparison| match key {
            NAME_LABEL => Condition::Label(Field::Namespace, comparison),
            _ => Condition::Label(Field::namespace_label(key), comparison),
        },
        all: has_namespace.clone(),
        global: !has_namespace,
    }
}

fn account_words(all: Condition) -> Vocabulary {
    Vocabulary {
        compare: |key, comparison| match key {
            NAME_LABEL => Condition::Label(Field::Account, comparison),
            _ => Condition::Label(Field::AccountLabel(key.to_owned()), comparison),
        },
        all,
        global: Condition::Always,
    }
}
