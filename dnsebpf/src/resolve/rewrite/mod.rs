//! `rewrite`: changes a query on its way in, and its answer on the way out.

mod edns;
mod reply;

use std::sync::Arc;

use anyhow::Context;

use self::reply::Effect;
use super::tracer::Action;
use super::{BoxFuture, Handler, Next, Request, Response};
use crate::config::{self, RewriteRule};
use crate::wire::{EdnsOptions, Query, class_name, type_name};

/// A block's rules, in written order.
pub struct Rewrites(pub Arc<config::Block>);

impl Rewrites {
    /// Edits `query`, and gives what is then to be done to the answer.
    fn apply(&self, query: &mut Query, request: &Request) -> anyhow::Result<Vec<Effect<'_>>> {
        let mut name = query.name().to_string();
        let mut effects = Vec::new();
        for (index, config::Rewrite { rule, stop }) in self.0.rewrite.iter().enumerate() {
            match rule {
                RewriteRule::Name { rename, answer } => {
                    let Some(renamed) = rename.apply(&name) else {
                        continue;
                    };
                    query.set_name(
                        renamed
                            .parse()
                            .with_context(|| format!("rewritten to {renamed:?}"))?,
                    );
                    let asked = std::mem::replace(&mut name, query.name().to_string());
                    effects.push(Effect::Rename {
                        asked,
                        renamed: name.clone(),
                        rule: rename,
                        answer,
                    });
                }
                &RewriteRule::Type { from, to } if from == u16::from(query.qtype) => {
                    query.qtype = to.into()
                }
                &RewriteRule::Class { from, to } if from == u16::from(query.qclass) => {
                    query.qclass = to.into()
                }
                RewriteRule::Ttl { names, allowed } if names.matches(&name) => {
                    effects.push(Effect::Ttl(allowed))
                }
                RewriteRule::Rcode { names, from, to } if names.matches(&name) => {
                    effects.push(Effect::Rcode {
                        from: (*from).into(),
                        to: (*to).into(),
                    });
                }
                RewriteRule::Cname(rename) => effects.push(Effect::Cname(rename)),
                RewriteRule::Edns(rule) => {
                    if !edns::apply(rule, query, request) {
                        continue;
                    }
                    // A client must not be told of a subnet that it did not send (RFC 7871, section 7.2.2).
                    if rule.revert || rule.code == EdnsOptions::CLIENT_SUBNET {
                        effects.push(Effect::RevertOption(rule.code));
                    }
                }
                _ => continue,
            }
            request.trace(|| Action::of(self.name(), index, describe(rule, query)));
            if *stop {
                break;
            }
        }
        Ok(effects)
    }

    async fn resolve(&self, request: &Request, next: Next<'_>) -> anyhow::Result<Response> {
        let mut query = request.query().clone();
        let effects = self.apply(&mut query, request)?;
        let rewritten = request.with_query(query);
        let mut response = next.run(&rewritten).await;
        reply::apply(&effects, &mut response, request.query(), &rewritten).await?;
        Ok(response)
    }
}

impl Handler for Rewrites {
    fn name(&self) -> &'static str {
        "rewrite"
    }

    fn handle<'a>(&'a self, request: &'a Request, next: Next<'a>) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            self.resolve(request, next)
                .await
                .unwrap_or_else(|error| Response::failure(format_args!("{error:#}")))
        })
    }
}

/// What a rule that matched does. `query` is as the rule has left it.
fn describe(rule: &RewriteRule, query: &Query) -> String {
    match rule {
        RewriteRule::Name { .. } => format!("asks for {} instead", query.name()),
        RewriteRule::Type { .. } => format!("asks for {} instead", type_name(query.qtype)),
        RewriteRule::Class { .. } => format!("asks in class {}", class_name(query.qclass)),
        RewriteRule::Ttl { .. } => "limits the answer's TTLs".to_owned(),
        RewriteRule::Rcode { .. } => "replaces that rcode, if the answer has it".to_owned(),
        RewriteRule::Cname(_) => "redirects that CNAME, if the answer has it".to_owned(),
        RewriteRule::Edns(_) => "edits the query's EDNS options".to_owned(),
    }
}
