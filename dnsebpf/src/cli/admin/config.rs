//! `dnsebpf config`

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::Connection;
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
    let replies = connection.ask(&Request::Config)?;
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
    match &variants[..] {
        [local] if local.nodes.is_empty() => connection.print(local, |it| it.corefile.clone())?,
        _ => connection.print(&variants, |variants| render(variants))?,
    }
    Ok(connection.exit_code())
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
