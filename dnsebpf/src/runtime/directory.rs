//! Keeps the directory of clients current.

use std::future::pending;
use std::sync::Arc;

use super::instance::Instance;
use crate::observe::{Directory, history};

pub(crate) async fn follow_clients(instance: Arc<Instance>) {
    let (mut verdicts, dataplane) = (instance.verdicts.clone(), instance.dataplane.as_deref());
    let interfaces_changed = async || match dataplane {
        Some(dataplane) => dataplane.interfaces_changed().await,
        None => pending().await,
    };
    loop {
        let interfaces = dataplane.map(|dataplane| dataplane.interfaces());
        let pods = verdicts.borrow_and_update().pods.clone();
        let pods = pods.iter().map(|pod| (&*pod.name, &*pod.ips));
        // The old directory still names the pods that have left.
        instance.settle_namespaces();
        Directory::update(interfaces.unwrap_or_default(), pods);
        history::lock().name_clients(&Directory::current(), history::now());
        tokio::select! {
            Ok(()) = verdicts.changed() => {}
            () = interfaces_changed() => {}
        }
    }
}
