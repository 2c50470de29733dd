//! Keeps a name from being rewritten twice, once on the node and once by cluster DNS.
//!
//! An override that cluster DNS has too still applies here to the names that do not go there. But it
//! can rewrite one into a name that does, where the same rules see it again.

use std::collections::BTreeMap;

use super::context::Context;
use super::destinations::Destinations;
use super::servers::Server;
use super::{AnswerRenames, Forward, NameMatch, Rename, RewriteRule, Zone, Zones};

/// Each rule is compared with every other, so only this many are looked at.
const MAX_RULES: usize = 2000;
/// Stands for the part of a name that a rule does not spell out.
const SAMPLE_LABEL: &str = "x";

/// Where a second rule would match, cluster DNS is given the name as it was asked. The block's
/// rules from `first_shared` on are those that it has too.
pub(super) fn prevent(
    Server { block, outline, .. }: &mut Server,
    first_shared: usize,
    destinations: &Destinations,
    cx: &Context,
) {
    let rules = block.rewrite.iter().enumerate().skip(first_shared);
    let renames = rules.filter_map(|(position, rewrite)| match &rewrite.rule {
        RewriteRule::Name { rename, .. } => Some((position, rename.clone())),
        _ => None,
    });
    let renames: Vec<(usize, Rename)> = renames.take(MAX_RULES).collect();
    let (mut forwards, mut forward_lines, mut rule_lines) =
        (Vec::new(), Vec::new(), BTreeMap::new());
    for (position, rename) in &renames {
        let result = sample_result(rename);
        let name = result.parse::<Zone>().ok();
        let forward = name.and_then(|name| destinations.forward_to_cluster_dns(block, &name));
        let is_matched_again = || renames.iter().any(|(_, it)| it.from.matches(&result));
        let Some(forward) = forward.filter(|_| is_matched_again()) else {
            continue;
        };
        let Some((text, zone)) = matched_zone(&rename.from) else {
            let warning = format!(
                "names that coredns-custom rewrites to {} go to cluster DNS, which rewrites them \
                 again: forward the names as asked to cluster DNS",
                rename.to
            );
            cx.warn(warning.into());
            continue;
        };
        forward_lines.push(
            outline.forwards[forward]
                .forwarding(&zone)
                .without_exceptions(),
        );
        forwards.push(Forward {
            from: Zones(vec![zone]),
            except: Zones::default(),
            ..block.forward[forward].clone()
        });
        // It still matches, so that later rules are skipped.
        let rewrite = &mut block.rewrite[*position];
        rewrite.stop = true;
        if let RewriteRule::Name { rename, answer } = &mut rewrite.rule {
            let is_exact = matches!(rename.from, NameMatch::Exact(_));
            rename.to = text.to_owned();
            // It is what the rule's line would parse as.
            *answer = AnswerRenames {
                auto: is_exact,
                ..AnswerRenames::default()
            };
            let kind = if is_exact { "exact" } else { "suffix" };
            rule_lines.insert(*position, format!("rewrite name {kind} {text} {text}"));
        }
    }
    block.forward.splice(..0, forwards);
    outline.forwards.splice(..0, forward_lines);
    outline.replace_rewrites(rule_lines);
}

fn sample_result(Rename { from, to }: &Rename) -> String {
    match from {
        NameMatch::Exact(_) => to.clone(),
        _ if to.starts_with('.') => format!("{SAMPLE_LABEL}{to}"),
        // A regex's `{1}` becomes the label `1`.
        _ => to.replace(['{', '}'], ""),
    }
}

/// What a rule matches, and the zone of all such names, if they have one.
fn matched_zone(from: &NameMatch) -> Option<(&str, Zone)> {
    match from {
        NameMatch::Exact(name) => Some((name, name.parse().ok()?)),
        NameMatch::Suffix(suffix) => Some((suffix, suffix.strip_prefix('.')?.parse().ok()?)),
        _ => None,
    }
}
