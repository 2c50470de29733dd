//! Environment variables and node-cache's `__PILLAR__` variables.

use std::net::{IpAddr, SocketAddr};

use super::Word;
use crate::config::context::Context;
use crate::config::facts::Facts;

/// This variable and the next are not expanded here. `forward` expands them itself, because it
/// records where each upstream came from.
pub const CLUSTER_DNS: &str = "__PILLAR__CLUSTER__DNS__";
pub const UPSTREAM_SERVERS: &str = "__PILLAR__UPSTREAM__SERVERS__";
const LOCAL_DNS: &str = "__PILLAR__LOCAL__DNS__";
const DNS_SERVER: &str = "__PILLAR__DNS__SERVER__";
const DNS_DOMAIN: &str = "__PILLAR__DNS__DOMAIN__";
const PROMETHEUS_ENDPOINT: &str = "__PROMETHEUS__ENDPOINT__";

/// The words that `word` stands for: one, unless it is a list of addresses.
pub fn expand(word: &Word, cx: &Context) -> Vec<Word> {
    let texts = match word.text() {
        CLUSTER_DNS | UPSTREAM_SERVERS => return vec![word.clone()],
        text if !text.contains("__") && !text.contains('{') => return vec![word.clone()],
        text => expand_node_cache_variables(text, cx.facts),
    };
    let finish = |text: String| {
        let is_for_forward = [CLUSTER_DNS, UPSTREAM_SERVERS].contains(&text.as_str())
            || text.starts_with(&format!("{CLUSTER_DNS}:"));
        if text.contains("__PILLAR__") && !is_for_forward {
            cx.error(word.problem(format!(
                "`{text}` holds a __PILLAR__ variable that is unknown, or that must stand alone"
            )));
        }
        let text = environment(word, &text, cx);
        if text == word.text() {
            return word.clone();
        }
        Word::with_value(word.span.clone(), text)
    };
    texts.into_iter().map(finish).collect()
}

/// Fills in the current values of node-cache's variables and keeps the layout. The result is only
/// for people to read.
pub fn render(text: &str, facts: &Facts) -> String {
    let mut rendered = String::new();
    for piece in text.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let white_space = &piece[word.len()..];
        rendered += &render_word(word, facts).join(" ");
        rendered += white_space;
    }
    rendered
}

fn render_word(word: &str, facts: &Facts) -> Vec<String> {
    if word == UPSTREAM_SERVERS {
        if facts.custom_upstreams.is_empty() {
            return vec![facts.settings.resolv_conf.display().to_string()];
        }
        return facts
            .custom_upstreams
            .iter()
            .map(SocketAddr::to_string)
            .collect();
    }
    if let Some(suffix) = word.strip_prefix(CLUSTER_DNS) {
        let port = suffix.strip_prefix(':').and_then(|port| port.parse().ok());
        let at_port =
            |to: &SocketAddr| SocketAddr::new(to.ip(), port.unwrap_or(to.port())).to_string();
        return facts.cluster_dns().iter().map(at_port).collect();
    }
    expand_node_cache_variables(word, facts)
}

fn expand_node_cache_variables(word: &str, facts: &Facts) -> Vec<String> {
    let (settings, mut text) = (facts.settings, word.to_owned());
    match word {
        DNS_SERVER => return Vec::new(),
        LOCAL_DNS => {
            let steered = [settings.local_ips.clone(), facts.cluster_ips()].concat();
            return steered.iter().map(IpAddr::to_string).collect();
        }
        _ if !word.contains("__") => return vec![text],
        _ => {}
    }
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
    let domain = settings.cluster_domain.to_string();
    let endpoint = settings.prometheus_endpoint.to_string();
    text = text.replace(DNS_DOMAIN, domain.trim_end_matches('.'));
    vec![text.replace(PROMETHEUS_ENDPOINT, &endpoint)]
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
        if let Err(problem) = cx.require_trust(&word.span, "read environment variables") {
            cx.error(problem);
            continue;
        }
        match cx.facts.inputs.variable(name) {
            Some(value) => {
                if cx.charge(&word.span, value.len()) {
                    expanded.push_str(&value);
                }
            }
            None => cx.warn(word.problem(format!(
                "the environment variable {name} is not set, so it stands for nothing"
            ))),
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
    if name.is_empty() {
        return None;
    }
    Some((name, rest.strip_prefix(closing)?))
}
