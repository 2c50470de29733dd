//! Environment variables and node-cache's `__PILLAR__` variables.

use std::net::IpAddr;

use super::Word;
use crate::config::context::Context;

/// These two reach `forward` as they are, since it tracks where each upstream came from.
pub const CLUSTER_DNS: &str = "__PILLAR__CLUSTER__DNS__";
pub const UPSTREAM_SERVERS: &str = "__PILLAR__UPSTREAM__SERVERS__";
const LOCAL_DNS: &str = "__PILLAR__LOCAL__DNS__";
const DNS_SERVER: &str = "__PILLAR__DNS__SERVER__";
const DNS_DOMAIN: &str = "__PILLAR__DNS__DOMAIN__";
const PROMETHEUS_ENDPOINT: &str = "__PROMETHEUS__ENDPOINT__";

/// The words that `word` stands for: one, unless it is a list of addresses.
pub fn expand(word: &Word, cx: &Context) -> Vec<Word> {
    let texts = match word.text.as_str() {
        DNS_SERVER => Vec::new(),
        CLUSTER_DNS | UPSTREAM_SERVERS => vec![word.text.clone()],
        LOCAL_DNS => {
            let steered = [cx.facts.settings.local_ips.clone(), cx.facts.cluster_ips()].concat();
            steered.iter().map(IpAddr::to_string).collect()
        }
        _ => vec![environment(word, &pillars(word, cx), cx)],
    };
    texts
        .into_iter()
        .map(|text| Word {
            text,
            span: word.span.clone(),
        })
        .collect()
}

fn pillars(word: &Word, cx: &Context) -> String {
    let mut text = word.text.clone();
    if !text.contains("__") {
        return text;
    }
    let settings = cx.facts.settings;
    if let Some(&ip) = settings.local_ips.first() {
        let host = if ip.is_ipv6() {
            format!("[{ip}]:")
        } else {
            format!("{ip}:")
        };
        text = text
            .replace(&format!("{LOCAL_DNS}:"), &host)
            .replace(LOCAL_DNS, &ip.to_string());
    }
    text = text
        .replace(
            DNS_DOMAIN,
            settings.cluster_domain.to_string().trim_end_matches('.'),
        )
        .replace(
            PROMETHEUS_ENDPOINT,
            &settings.prometheus_endpoint.to_string(),
        );
    if text.contains("__PILLAR__") && !text.starts_with(&format!("{CLUSTER_DNS}:")) {
        cx.error(word.problem(format!(
            "`{text}` holds a __PILLAR__ variable that is unknown, or that must stand alone"
        )));
    }
    text
}

/// Expands `{$NAME}` and `{%NAME%}`. A value is never expanded again or split.
fn environment(word: &Word, text: &str, cx: &Context) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some(start) = rest.find('{') {
        expanded.push_str(&rest[..start]);
        rest = &rest[start + 1..];
        let Some((name, after)) = reference(rest) else {
            expanded.push('{');
            continue;
        };
        rest = after;
        if cx
            .attempt(cx.require_trust(&word.span, "read environment variables"))
            .is_some()
        {
            match cx.facts.inputs.variable(name) {
                Some(value) => expanded.push_str(&value),
                None => cx.warn(word.problem(format!(
                    "the environment variable {name} is not set, so it stands for nothing"
                ))),
            }
        }
    }
    expanded + rest
}

/// Splits the text after a `{` into a variable's name and what follows the reference.
fn reference(text: &str) -> Option<(&str, &str)> {
    let (inside, closing) = match text.split_at_checked(1)? {
        ("$", inside) => (inside, "}"),
        ("%", inside) => (inside, "%}"),
        _ => return None,
    };
    let (name, rest) = inside.split_at(inside.find(['}', '%', '{', '=', '\0'])?);
    rest.strip_prefix(closing)
        .filter(|_| !name.is_empty())
        .map(|after| (name, after))
}
