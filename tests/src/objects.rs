//! Kubernetes objects for [`ApiServer::apply`](crate::ApiServer::apply), named `namespace/name`.

use std::net::IpAddr;

use serde_json::{Value, json};

/// The node that [`pod`] is bound to.
pub const NODE_NAME: &str = "node";

/// Makes an object with this type and name, and merges `fields` into it.
pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({ "namespace": namespace, "name": name }),
        None => json!({ "name": name }),
    };
    let base = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata });
    merged(base, fields)
}

/// Merges `over` into `base`. JSON objects are merged field by field, and other values are replaced.
pub fn merged(mut base: Value, over: Value) -> Value {
    match over {
        Value::Object(fields) if base.is_object() => {
            for (key, value) in fields {
                base[&key] = merged(base[&key].take(), value);
            }
            base
        }
        other => other,
    }
}

pub fn labelled(object: Value, labels: Value) -> Value {
    merged(object, json!({ "metadata": { "labels": labels } }))
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

pub fn config_map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({ "data": data }))
}

pub fn service(name: &str, spec: Value) -> Value {
    object("v1", "Service", name, json!({ "spec": spec }))
}

/// Makes the Service's EndpointSlice for the address family of the first of `endpoints`.
pub fn endpoint_slice(service: &str, ports: Value, endpoints: &[Value]) -> Value {
    let first = endpoints.first().and_then(|e| e["addresses"][0].as_str());
    let is_v6 = first.is_some_and(|address| address.contains(':'));
    let family = if is_v6 { "IPv6" } else { "IPv4" };
    let name = format!("{service}-{}", family.to_lowercase());
    let fields = json!({ "addressType": family, "ports": ports, "endpoints": endpoints });
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", &name, fields);
    let owner = service.rsplit('/').next();
    labelled(slice, json!({ "kubernetes.io/service-name": owner }))
}

pub fn endpoint(ip: impl ToString) -> Value {
    json!({ "addresses": [ip.to_string()] })
}

/// A running Pod. Without a controller manager, the ServiceAccount admission plugin must be off.
pub fn pod(name: &str, ips: &[IpAddr]) -> Value {
    let ips: Vec<_> = ips.iter().map(|ip| json!({ "ip": ip })).collect();
    let spec =
        json!({ "nodeName": NODE_NAME, "containers": [{ "name": "main", "image": "none" }] });
    let status = json!({ "phase": "Running", "podIP": ips[0]["ip"], "podIPs": ips });
    object("v1", "Pod", name, json!({ "spec": spec, "status": status }))
}

/// A role with these rules and its binding to `user`: cluster-wide, unless `name` has a namespace.
pub fn grant(name: &str, user: &str, rules: Value) -> [Value; 2] {
    let version = "rbac.authorization.k8s.io/v1";
    let (kind, role) = match name.split_once('/') {
        Some((_, role)) => ("Role", role),
        None => ("ClusterRole", name),
    };
    let binding = json!({
        "roleRef": { "kind": kind, "name": role },
        "subjects": [{ "kind": "User", "name": user }],
    });
    [
        object(version, kind, name, json!({ "rules": rules })),
        object(version, &format!("{kind}Binding"), name, binding),
    ]
}

/// A rule that lets its holder list and watch.
pub fn reading(group: &str, resources: &[&str]) -> Value {
    json!({ "apiGroups": [group], "resources": resources, "verbs": ["list", "watch"] })
}

pub fn plural_of(kind: &str) -> String {
    let kind = kind.to_lowercase();
    let stem = kind.strip_suffix('y').map(|stem| format!("{stem}ie"));
    stem.unwrap_or(kind) + "s"
}

/// A CRD for this object's kind, version and scope. Unlike a vendor's own, it takes any fields.
pub fn crd_for(sample: &Value) -> Value {
    let api_version = sample["apiVersion"].as_str().expect("an apiVersion");
    let (group, version) = api_version.split_once('/').expect("a group");
    let kind = sample["kind"].as_str().expect("a kind");
    let scope = match sample["metadata"].get("namespace") {
        Some(_) => "Namespaced",
        None => "Cluster",
    };
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let plural = plural_of(kind);
    let fields = json!({
        // The groups under k8s.io demand this.
        "metadata": { "annotations": { "api-approved.kubernetes.io": "unapproved, a test" } },
        "spec": {
            "group": group,
            "scope": scope,
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    });
    let name = format!("{plural}.{group}");
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &name,
        fields,
    )
}
