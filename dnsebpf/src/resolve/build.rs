//! From a block's settings to its handlers.

use std::sync::Arc;

use super::forward::Forwarder;
use super::kubernetes::Kubernetes;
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
        if let Some(settings) = &block.kubernetes {
            let kubernetes = Kubernetes::new(settings, context)?;
            directives.local.push(Arc::new(kubernetes));
        }
        for options in &block.forward {
            directives
                .remote
                .push(Forwarder::new(options, block, context)?);
        }
        Ok(directives)
    }
}
