//! Environment variables and node-cache's `__PILLAR__` variables.

use std::net::{IpAddr, SocketAddr};

use super::Word;
use crate::config::context::{Context, Facts};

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
        CLUSTER_DNS | UPSTREAM_SERVERS => vec![word.text.clone()],
        _ => pillars(&word.text, cx.facts),
    };
    let finish = |text: String| {
        if text.contains("__PILLAR__")
            && ![CLUSTER_DNS, UPSTREAM_SERVERS].contains(&text.as_str())
            && !text.starts_with(&format!("{CLUSTER_DNS}:"))
        {
            cx.error(word.problem(format!(
                "`{text}` holds a __PILLAR__ variable that is unknown, or that must stand alone"
            )));
        }
        Word {
            text: environment(word, &text, cx),
            span: word.span.clone(),
        }
    };
    texts.into_iter().map(finish).collect()
}

/// `text` with the present values of node-cache's variables, for people to read.
pub fn render(text: &str, facts: &Facts) -> String {
    let values = |word: &str| match (word, word.strip_prefix(CLUSTER_DNS)) {
        (UPSTREAM_SERVERS, _) if facts.custom_upstreams.is_empty() => {
            vec![facts.settings.resolv_conf.display().to_string()]
        }
        (UPSTREAM_SERVERS, _) => (facts.custom_upstreams.iter())
            .map(SocketAddr::to_string)
            .collect(),
        (_, Some(suffix)) => {
            let port = suffix.strip_prefix(':').and_then(|port| port.parse().ok());
            let at_port = |to: SocketAddr| SocketAddr::new(to.ip(), port.unwrap_or(to.port()));
            (facts.cluster_dns().into_iter())
                .map(|to| at_port(to).to_string())
                .collect()
        }
        _ => pillars(word, facts),
    };
    let render = |piece: &str| {
        let word = piece.trim_end();
        values(word).join(" ") + &piece[word.len()..]
    };
    text.split_inclusive(char::is_whitespace)
        .map(render)
        .collect()
}

fn pillars(word: &str, facts: &Facts) -> Vec<String> {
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
