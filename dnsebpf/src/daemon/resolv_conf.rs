//! When the host's resolv.conf is pointed at this instance, and at which address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tracing::warn;

use super::Daemon;
use crate::runtime::Instance;

/// resolv.conf has no way to name another port.
const PORT: u16 = 53;

/// Ends once the instance both answers and holds the lock.
pub(super) async fn wait_for_turn(instance: &Instance) {
    let (mut phase, mut holds_lock) = (instance.phase.subscribe(), instance.holds_lock.subscribe());
    let _ = holds_lock.wait_for(|holds| *holds).await;
    let _ = phase.wait_for(|phase| phase.is_ready()).await;
}

impl Daemon {
    pub(super) fn manage_resolv_conf(&mut self) {
        let domain = self.instance.settings.cluster_domain.to_string();
        let address = address_for_the_host(&self.instance);
        if let Err(error) = self.resolv_conf.manage(address, &domain) {
            warn!("{error:#}");
        }
    }

    /// Queries are answered meanwhile, since this can wait for the disk and for systemd-resolved.
    pub(super) async fn release_resolv_conf(&mut self) {
        let mut resolv_conf = std::mem::take(&mut self.resolv_conf);
        let released = tokio::task::spawn_blocking(move || resolv_conf.release());
        if let Ok(Err(error)) = released.await {
            warn!("{error:#}");
        }
    }
}

fn address_for_the_host(instance: &Instance) -> Option<IpAddr> {
    let routing = instance.routing();
    let steered = routing.steered.iter().map(|(ip, _)| *ip);
    let local = steered.filter(|ip| routing.config.addresses.local.contains(ip));
    let local = local.map(|ip| SocketAddr::new(ip, instance.settings.port));
    let mut listeners = local.chain(routing.host.keys().copied());
    let ip = listeners.find(|listener| listener.port() == PORT)?.ip();
    if ip.is_unspecified() {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    Some(ip)
}
