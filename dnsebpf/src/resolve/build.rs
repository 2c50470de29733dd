//! From a block's settings to its handlers.

use std::sync::Arc;

use super::bufsize::Bufsize;
use super::chaos::Chaos;
use super::dns64::Dns64;
use super::forward::Forwarder;
use super::hosts::Hosts;
use super::kubernetes::Kubernetes;
use super::loadbalance::LoadBalance;
use super::nsid::Nsid;
use super::rewrite::Rewrites;
use super::template::Templates;
use super::whoami::Whoami;
use super::{Context, Handler};
use crate::config;

type Handlers = Vec<Arc<dyn Handler>>;

/// A block's handlers in CoreDNS's fixed order, whatever their order in the Corefile.
#[derive(Default)]
pub struct Directives {
    /// nsid, bufsize, dns64, chaos, loadbalance.
    pub ahead_of_cache: Handlers,
    /// rewrite, template, hosts, kubernetes. They answer from data on this node.
    pub local: Handlers,
    /// loop, forward. A query needs room in its client's share to get this far.
    pub remote: Handlers,
    /// whoami.
    pub last: Handlers,
}

impl Directives {
    pub fn build(block: &config::Block, context: &Context) -> anyhow::Result<Self> {
        let mut directives = Self::default();
        let ahead = &mut directives.ahead_of_cache;
        add(ahead, block.nsid.clone().map(Nsid));
        add(ahead, block.bufsize.map(Bufsize));
        add(ahead, block.dns64.clone().map(Dns64));
        add(ahead, block.chaos.clone().map(Chaos));
        add(ahead, block.load_balance.clone().map(LoadBalance));
        let local = &mut directives.local;
        add(local, any(&block.rewrite).map(Rewrites));
        add(local, any(&block.template).map(Templates));
        add(
            local,
            any(&block.hosts).map(|hosts| Hosts::new(hosts, context)),
        );
        if let Some(settings) = &block.kubernetes {
            let kubernetes = Kubernetes::new(settings, context)?;
            directives.local.push(Arc::new(kubernetes));
        }
        for options in &block.forward {
            directives
                .remote
                .push(Forwarder::new(options, block, context)?);
        }
        add(&mut directives.last, block.whoami.then_some(Whoami));
        Ok(directives)
    }
}

fn add(handlers: &mut Handlers, handler: Option<impl Handler>) {
    handlers.extend(handler.map(|handler| Arc::new(handler) as _));
}

fn any<T: Clone>(settings: &[T]) -> Option<Vec<T>> {
    (!settings.is_empty()).then(|| settings.to_vec())
}
