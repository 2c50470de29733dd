//! Strict reading of an object's JSON. Whatever is not expected is an error that names the field.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::condition::{Comparison, Condition, Field};
use super::facts::Labels;
use super::form::{Direction, Scope};
use super::truth::Doubt;

/// The error is a clause, such as "the field `x` is not known".
pub type Read<T> = Result<T, String>;

/// How much of an object's own text an error quotes.
const MAX_QUOTED_CHARS: usize = 60;

/// An object that is being read.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub root: Json<'a>,
    pub spec: Json<'a>,
    pub version: &'a str,
    /// `None` for a cluster-wide kind.
    pub namespace: Option<&'a str>,
    pub scope: &'a Scope,
}

impl<'a> Object<'a> {
    /// Ingress matters only where the object can govern cluster DNS's pods.
    pub fn directions(&self) -> impl Iterator<Item = Direction> + use<> {
        let ingress = self.can_govern_dns().then_some(Direction::Ingress);
        [Direction::Egress].into_iter().chain(ingress)
    }

    pub fn can_govern_dns(&self) -> bool {
        (self.namespace).is_none_or(|own| own == self.scope.dns_namespace)
    }

    /// A server that is a backend of a Service that meets `service`, in `namespace` or else in any.
    /// Other Services of cluster DNS's namespace may have the same backends.
    pub fn backend_of(&self, namespace: &str, service: Condition) -> Condition {
        let is_in_dns_namespace = namespace.is_empty() || namespace == self.scope.dns_namespace;
        Condition::from(is_in_dns_namespace).and(service.or(Condition::Unknown(Doubt::Reference)))
    }

    /// Reads `namespace`, which is the object's own by default, and `name`.
    pub fn namespaced_name(&self, json: Json<'a>) -> Read<(&'a str, &'a str)> {
        let namespace = match (json.get("namespace").text()?, self.namespace) {
            ("", Some(own)) => own,
            ("", None) => return json.unexpected(),
            (namespace, _) => namespace,
        };
        Ok((namespace, json.get("name").text()?))
    }

    /// Pods of the object's own namespace, or of any if it has none.
    pub fn own_namespace(&self) -> Condition {
        (self.namespace).map_or(Condition::Always, |own| Field::Namespace.is(own))
    }
}

/// A value and the name of its field. One that is missing reads as null.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    name: &'a str,
    value: &'a Value,
}

impl<'a> Json<'a> {
    pub fn new(value: &'a Value) -> Self {
        Self {
            name: "object",
            value,
        }
    }

    pub fn get(self, name: &'a str) -> Self {
        let value = &self.value[name];
        Self { name, value }
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    /// Whether it is set to more than an empty list, map or text.
    pub fn is_filled(self) -> bool {
        match self.value {
            Value::Null => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            Value::String(text) => !text.is_empty(),
            Value::Bool(_) | Value::Number(_) => true,
        }
    }

    /// Whether this is a list in which some item has the field filled.
    pub fn any_has(self, field: &str) -> bool {
        let mut items = self.value.as_array().into_iter().flatten();
        items.any(|item| Json::new(&item[field]).is_filled())
    }

    /// The total length of the texts, at any depth, whose fields' names are wanted.
    pub(crate) fn text_bytes(self, is_wanted: fn(&str) -> bool) -> usize {
        let within = |name, value| Self { name, value }.text_bytes(is_wanted);
        match self.value {
            Value::String(text) if is_wanted(self.name) => text.len(),
            Value::Array(items) => items.iter().map(|it| within(self.name, it)).sum(),
            Value::Object(fields) => fields.iter().map(|(name, it)| within(name, it)).sum(),
            _ => 0,
        }
    }

    pub fn if_set<T>(self, read: impl FnOnce(Self) -> Read<T>) -> Read<Option<T>> {
        self.is_set().then(|| read(self)).transpose()
    }

    pub fn unexpected<T>(self) -> Read<T> {
        let value = shortened(&self.value.to_string());
        Err(format!(
            "`{}: {value}` is not understood",
            shortened(self.name)
        ))
    }

    pub fn entries(self) -> Read<impl Iterator<Item = (&'a str, Self)>> {
        if self.is_set() && !self.value.is_object() {
            return self.unexpected();
        }
        let fields = self.value.as_object().into_iter().flatten();
        Ok(fields.map(|(name, value)| (name.as_str(), Self { name, value })))
    }

    /// Checks that this is a map with no fields but these, which are separated by spaces.
    pub fn only(self, known: &str) -> Read<Self> {
        let is_known = |name| known.split(' ').any(|field| field == name);
        match self
            .entries()?
            .find(|(name, value)| value.is_set() && !is_known(*name))
        {
            Some((name, _)) => Err(format!("the field `{}` is not known", shortened(name))),
            None => Ok(self),
        }
    }

    /// Checks that this is a map with just one of these fields, and returns that.
    pub fn one_of(self, known: &str) -> Read<(&'a str, Self)> {
        let mut set = self.only(known)?.entries()?.filter(|(_, it)| it.is_set());
        match (set.next(), set.next()) {
            (Some(field), None) => Ok(field),
            _ => self.unexpected(),
        }
    }

    pub fn list(self) -> Read<Vec<Self>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().map(|value| Self { value, ..self }).collect()),
            _ => self.unexpected(),
        }
    }

    pub fn each<T>(self, read: impl FnMut(Self) -> Read<T>) -> Read<Vec<T>> {
        self.list()?.into_iter().map(read).collect()
    }

    /// Empty if it is not set.
    pub fn text(self) -> Read<&'a str> {
        match self.value {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            _ => self.unexpected(),
        }
    }

    pub fn texts(self) -> Read<Vec<String>> {
        self.each(|item| Ok(item.text()?.to_owned()))
    }

    pub fn flag(self) -> Read<Option<bool>> {
        self.if_set(|_| self.value.as_bool().map_or_else(|| self.unexpected(), Ok))
    }

    pub fn number(self) -> Read<Option<f64>> {
        self.if_set(|_| self.value.as_f64().map_or_else(|| self.unexpected(), Ok))
    }

    pub fn port(self) -> Read<u16> {
        let port = self.value.as_u64().and_then(|port| port.try_into().ok());
        port.map_or_else(|| self.unexpected(), Ok)
    }

    /// A CIDR, or a single address.
    pub fn net(self) -> Read<IpNet> {
        let text = self.text()?;
        let net = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        net.or_else(|_| self.unexpected())
    }

    pub fn nets(self) -> Read<Vec<Condition>> {
        self.each(|net| net.net().map(Condition::Net))
    }

    pub fn labels(self) -> Read<Labels> {
        (self.entries()?)
            .map(|(key, value)| Ok((key.to_owned(), value.text()?.to_owned())))
            .collect()
    }

    /// A label selector of Kubernetes. One that is empty or not set matches everything.
    pub fn selector(self, field: impl Fn(&str) -> Field) -> Read<Condition> {
        self.selector_with(|key, comparison| Ok(Condition::Label(field(key), comparison)))
    }

    pub fn pod_selector(self) -> Read<Condition> {
        self.selector(|key| Field::PodLabel(key.to_owned()))
    }

    pub fn namespace_selector(self) -> Read<Condition> {
        self.selector(Field::namespace_label)
    }

    pub fn node_selector(self) -> Read<Condition> {
        let labels = self.selector(|key| Field::NodeLabel(key.to_owned()))?;
        Ok(Condition::IsNode.and(labels))
    }

    /// Like [`Self::selector`], where a key can stand for more than a label.
    pub fn selector_with(
        self,
        compare: impl Fn(&str, Comparison) -> Read<Condition>,
    ) -> Read<Condition> {
        self.only("matchLabels matchExpressions")?;
        let mut parts = self.get("matchExpressions").each(|requirement| {
            let key = requirement.only("key operator values")?.get("key").text()?;
            let values = requirement.get("values").texts()?;
            let operator = requirement.get("operator");
            match (operator.text()?, values.is_empty()) {
                ("In", false) => compare(key, Comparison::In(values)),
                ("NotIn", false) => Ok(!compare(key, Comparison::In(values))?),
                ("Exists", true) => compare(key, Comparison::Exists),
                ("DoesNotExist", true) => Ok(!compare(key, Comparison::Exists)?),
                _ => operator.unexpected(),
            }
        })?;
        for (key, value) in self.get("matchLabels").labels()? {
            parts.push(compare(&key, Comparison::In(vec![value]))?);
        }
        Ok(Condition::all(parts))
    }
}

pub fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
