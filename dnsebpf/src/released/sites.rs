//! `Sites` and `Site`: thin wrappers of a routing and of its views.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use crate::observe::Transaction;
use crate::resolve::{Response, Route, Routing, View};

pub struct Sites {
    pub routing: Arc<Routing>,
    /// Made on first use, so never in the daemon.
    sites: OnceLock<Vec<Arc<Site>>>,
}

#[non_exhaustive]
pub struct Site {
    pub view: Arc<View>,
}

impl Sites {
    pub fn new(routing: Arc<Routing>) -> Self {
        let sites = OnceLock::new();
        Self { routing, sites }
    }

    pub fn steered(&self, asked: IpAddr, from_cluster_dns: bool) -> Option<&Arc<Site>> {
        self.site_of(self.routing.steered_view(asked, from_cluster_dns)?)
    }

    pub fn host(&self, bound: SocketAddr) -> Option<&Arc<Site>> {
        self.site_of(self.routing.host.get(&bound)?)
    }

    fn site_of(&self, view: &Arc<View>) -> Option<&Arc<Site>> {
        let sites = self.sites.get_or_init(|| {
            let views = self.routing.views().cloned();
            views.map(|view| Arc::new(Site { view })).collect()
        });
        sites.iter().find(|site| Arc::ptr_eq(&site.view, view))
    }
}

impl Site {
    pub fn record(&self, route: Option<&Route>, exchange: &Transaction, response: &Response) {
        self.view
            .record(route, exchange, response, tokio::time::Instant::now());
    }
}
