//! `dnsebpf config`

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{Connection, FromNode};
use crate::admin::protocol::Request;
use crate::admin::protocol::config::ConfigReply;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  dnsebpf config
  dnsebpf config > Corefile && dnsebpf check Corefile
  dnsebpf config --all-nodes    Each different configuration once, with its nodes")]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

/// A configuration, and the nodes that have it.
#[derive(Serialize)]
struct Variant {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<String>,
    corefile: String,
}

pub fn run(Args { connection }: Args) -> Result<ExitCode> {
    let variants = group(&connection.ask(&Request::Config)?);
    match &variants[..] {
        [local] if local.nodes.is_empty() => connection.print(local, |it| it.corefile.clone())?,
        _ => connection.print(&variants, |variants| render(variants))?,
    }
    Ok(connection.exit_code())
}

/// Each different text, the commonest first.
fn group(replies: &[FromNode<ConfigReply>]) -> Vec<Variant> {
    let mut variants: Vec<Variant> = Vec::new();
    for pieces in replies.chunk_by(|a, b| a.node == b.node) {
        let texts = pieces.iter().map(|piece| &piece.value);
        let corefile: String = texts.map(|ConfigReply::Text(text)| text.as_str()).collect();
        let nodes = Vec::from_iter(pieces[0].node.clone());
        match variants.iter_mut().find(|it| it.corefile == corefile) {
            Some(variant) => variant.nodes.extend(nodes),
            None => variants.push(Variant { nodes, corefile }),
        }
    }
    variants.sort_by_key(|variant| std::cmp::Reverse(variant.nodes.len()));
    variants
}

fn render(variants: &[Variant]) -> String {
    let section = |(index, Variant { nodes, corefile }): (usize, &Variant)| {
        let nodes = nodes.join(", ");
        match variants.len() {
            1 => format!("# On {nodes}\n{corefile}"),
            count => format!(
                "# Configuration {} of {count}, on {nodes}\n{corefile}",
                index + 1
            ),
        }
    };
    Vec::from_iter(variants.iter().enumerate().map(section)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_with_the_same_text_are_printed_once() {
        let pieces = [("a", "one\n"), ("b", "tw"), ("b", "o\n"), ("c", "two\n")];
        let replies = pieces.map(|(node, text)| FromNode {
            node: Some(node.to_owned()),
            value: ConfigReply::Text(text.to_owned()),
        });
        assert_eq!(
            render(&group(&replies)),
            "# Configuration 1 of 2, on b, c\ntwo\n\n# Configuration 2 of 2, on a\none\n"
        );
        assert_eq!(render(&group(&replies[1..])), "# On b, c\ntwo\n");
    }
}
