//! The server blocks behind one address.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Handler, Next, Request, Response};
use crate::wire::{Name, Query};

pub struct Block {
    pub handlers: Vec<Arc<dyn Handler>>,
}

impl Block {
    pub async fn resolve(&self, request: &Request) -> Response {
        Next::new(&self.handlers).run(request).await
    }
}

/// The default has no blocks, and serves to test a directive on its own.
#[derive(Default)]
pub struct View {
    server: String,
    zones: HashMap<Name, Arc<Block>>,
}

impl View {
    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn route(&self, query: &Query) -> Option<&Arc<Block>> {
        query
            .name()
            .suffixes()
            .find_map(|zone| self.zones.get(zone))
    }
}
