//! Fills the store of a `kubernetes` directive.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ::kube::Client;
use anyhow::Context;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::info;

use super::health::Health;
use super::object::{self, Kind, ServiceType};
use super::watch::{Change, Failure, Query, follow};
use super::{Args, client};
use crate::config::{Kubernetes, PodMode};
use crate::essential;
use crate::resolve::kubernetes::objects::{Endpoint, Object, Port, Table, key};
use crate::resolve::kubernetes::{Feed, ObjectStore, Progress};

/// The minimum time between flushes. Each flush scans the cache for answers that changed, so a
/// burst of changes is batched.
const FLUSH_INTERVAL: Duration = Duration::from_millis(25);
const CREDENTIALS_INTERVAL: Duration = Duration::from_secs(2);

pub fn feed(args: &Args) -> Arc<Feed> {
    let flag = args.kubeconfig.clone();
    Arc::new(move |settings, store| {
        // The task ends when the set is dropped.
        let mut task = JoinSet::new();
        task.spawn_on(
            essential::task(
                "kubernetes directive",
                fill(settings.clone(), flag.clone(), store),
            ),
            client::runtime()?,
        );
        Ok(Box::new(task))
    })
}

/// Retries until there are credentials. Their file may be written after we start, and meanwhile the
/// Corefile's other zones can be served.
async fn wait_for_client(
    settings: &Kubernetes,
    flag: &Option<PathBuf>,
    store: &ObjectStore,
) -> Client {
    let mut health = Health::of(&Query::all(Kind::Service));
    loop {
        match client_for(settings, flag) {
            Ok(client) => return client,
            Err(error) => health.fail(&Failure {
                refused: true,
                cause: format!("{error:#}"),
            }),
        }
        store.set_progress(Progress::Failing);
        tokio::time::sleep(CREDENTIALS_INTERVAL).await;
    }
}

fn client_for(settings: &Kubernetes, flag: &Option<PathBuf>) -> anyhow::Result<Client> {
    match (&settings.kubeconfig, &settings.endpoint) {
        (Some(file), _) => client::from_kubeconfig(&file.path, file.context.clone()),
        (None, Some(url)) => client::from_endpoint(url, &settings.tls),
        (None, None) => client::from_flag_or_pod(flag.as_deref())?
            .context("no credentials: add a `kubeconfig` option, or pass --kubeconfig"),
    }
}

/// Applies the changes from all of one directive's watches to its store.
struct StoreWriter {
    store: Arc<ObjectStore>,
    changed: Notify,
    /// How many watches have not yet finished their first list.
    unlisted: AtomicUsize,
    started: Instant,
    /// The option `endpoint_pod_names`.
    pod_names: bool,
}

async fn fill(settings: Kubernetes, flag: Option<PathBuf>, store: Arc<ObjectStore>) {
    let client = wait_for_client(&settings, &flag, &store).await;
    let labelled = |kind| Query::all(kind).labelled(settings.labels.as_deref());
    let namespaces = Query::all(Kind::Namespace).labelled(settings.namespace_labels.as_deref());
    let mut watches = vec![
        (Table::Namespaces, namespaces),
        (Table::Services, labelled(Kind::Service)),
    ];
    if !settings.no_endpoints {
        watches.push((Table::Slices, labelled(Kind::EndpointSlice)));
    }
    if settings.pods == PodMode::Verified {
        watches.push((Table::Pods, labelled(Kind::Pod)));
    }
    let writer = Arc::new(StoreWriter {
        store,
        changed: Notify::new(),
        unlisted: watches.len().into(),
        started: Instant::now(),
        pod_names: settings.endpoint_pod_names,
    });
    let mut tasks = JoinSet::new();
    for (table, query) in watches {
        let (writer, mut is_listed) = (writer.clone(), false);
        let apply = move |change| writer.apply(table, change, &mut is_listed);
        let watch = follow(client.clone(), query, Box::new(apply));
        tasks.spawn(essential::task("API watch", watch));
    }
    loop {
        writer.changed.notified().await;
        writer.store.flush();
        tokio::time::sleep(FLUSH_INTERVAL).await;
    }
}

impl StoreWriter {
    fn apply(&self, table: Table, change: Change, is_listed: &mut bool) {
        let store = &self.store;
        let key_of = |object: &object::Object| key(object.namespace(), object.name());
        match change {
            Change::Put(object) => store.set(table, key_of(&object), self.convert(table, &object)),
            Change::Remove(object) => store.set(table, key_of(&object), None),
            Change::Listed(listing) => {
                store.retain(table, &|namespace, name| listing.contains(namespace, name));
                let is_first = !std::mem::replace(is_listed, true);
                if is_first && self.unlisted.fetch_sub(1, Ordering::Relaxed) == 1 {
                    store.set_progress(Progress::Synced);
                    let took = self.started.elapsed().as_millis();
                    info!("kubernetes: read the cluster's names in {took} ms");
                }
            }
            Change::Failed(_) => store.set_progress(Progress::Failing),
        }
        self.changed.notify_one();
    }

    /// Keeps only what DNS answers need. Returns `None` if the object gives no records.
    fn convert(&self, table: Table, object: &object::Object) -> Option<Object> {
        match table {
            Table::Namespaces => Some(Object::Namespace),
            Table::Services if object.spec.service_type == ServiceType::ExternalName => {
                let target = object.spec.external_name.as_str();
                // The target becomes a CNAME, which cannot point at an address.
                if target.parse::<IpAddr>().is_ok() {
                    return None;
                }
                Some(Object::ExternalService(target.into()))
            }
            Table::Services => Some(Object::Service {
                ips: object.cluster_ips().into(),
                ports: ports(&object.spec.ports),
            }),
            Table::Slices => {
                let service = object.labels().get(object::Object::SERVICE_LABEL)?;
                let ready = object.endpoints.iter().filter(|e| e.is_ready());
                Some(Object::Slice {
                    service: key(object.namespace(), service),
                    endpoints: ready.flat_map(|e| self.endpoints(e)).collect(),
                    ports: ports(&object.ports),
                })
            }
            Table::Pods if object.metadata.deletion_timestamp.is_some() => None,
            Table::Pods => Some(Object::Pod(object.pod_ips().into())),
        }
    }

    fn endpoints(&self, endpoint: &object::Endpoint) -> impl Iterator<Item = Endpoint> {
        let pod_name = match &endpoint.target_ref {
            Some(pod) if self.pod_names && !pod.name.is_empty() => Some(&pod.name),
            _ => None,
        };
        let hostname = endpoint.hostname.as_ref().or(pod_name);
        endpoint.ips().map(move |ip| Endpoint {
            ip,
            hostname: hostname.map(|name| name.as_str().into()),
        })
    }
}

fn ports(ports: &[object::Port]) -> Box<[Port]> {
    let convert = |port: &object::Port| {
        Some(Port {
            name: port.name.as_str().into(),
            protocol: port.protocol.srv_label().into(),
            number: port.number()?,
        })
    };
    ports.iter().filter_map(convert).collect()
}
