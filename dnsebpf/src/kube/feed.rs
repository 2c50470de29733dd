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
use super::object::{self, Kind};
use super::watch::{Change, Failure, Query, follow};
use super::{Args, client};
use crate::config::{Kubernetes, PodMode};
use crate::resolve::kubernetes::objects::{Endpoint, Object, Port, Table, key};
use crate::resolve::kubernetes::{Feed, ObjectStore, Progress};

/// A burst of changes costs at most one walk of the cache in this time.
const FLUSH_INTERVAL: Duration = Duration::from_millis(25);
const CREDENTIALS_INTERVAL: Duration = Duration::from_secs(2);

pub fn feed(args: &Args) -> Arc<Feed> {
    let flag = args.kubeconfig.clone();
    Arc::new(move |settings, store| {
        // The task ends when the set is dropped.
        let mut task = JoinSet::new();
        task.spawn_on(
            fill(settings.clone(), flag.clone(), store),
            client::runtime()?,
        );
        Ok(Box::new(task))
    })
}

/// Credentials may be written after we start, and the Corefile's other zones need none.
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

struct Filling {
    store: Arc<ObjectStore>,
    changed: Notify,
    unlisted: AtomicUsize,
    started: Instant,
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
    let filling = Arc::new(Filling {
        store,
        changed: Notify::new(),
        unlisted: watches.len().into(),
        started: Instant::now(),
        pod_names: settings.endpoint_pod_names,
    });
    let mut tasks = JoinSet::new();
    for (table, query) in watches {
        let (filling, mut is_listed) = (filling.clone(), false);
        let apply = move |change| filling.apply(table, change, &mut is_listed);
        tasks.spawn(follow(client.clone(), query, Box::new(apply)));
    }
    loop {
        filling.changed.notified().await;
        filling.store.flush();
        tokio::time::sleep(FLUSH_INTERVAL).await;
    }
}

impl Filling {
    fn apply(&self, table: Table, change: Change, is_listed: &mut bool) {
        let store = &self.store;
        let key_of = |object: &object::Object| key(object.namespace(), object.name());
        match change {
            Change::Put(object) => store.set(table, key_of(&object), self.slim(table, &object)),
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

    fn slim(&self, table: Table, object: &object::Object) -> Option<Object> {
        match table {
            Table::Namespaces => Some(Object::Namespace),
            Table::Services if object.spec.service_type == "ExternalName" => {
                let target = object.spec.external_name.as_str();
                let is_name = target.parse::<IpAddr>().is_err();
                is_name.then(|| Object::ExternalService(target.into()))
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
            Table::Pods => {
                let is_staying = object.metadata.deletion_timestamp.is_none();
                is_staying.then(|| Object::Pod(object.pod_ips().into()))
            }
        }
    }

    fn endpoints(&self, endpoint: &object::Endpoint) -> impl Iterator<Item = Endpoint> {
        let pod = endpoint.target_ref.as_ref().filter(|_| self.pod_names);
        let pod_name = pod.map(|pod| &pod.name).filter(|name| !name.is_empty());
        let hostname = endpoint.hostname.as_ref().or(pod_name);
        endpoint.ips().map(move |ip| Endpoint {
            ip,
            hostname: hostname.map(|name| name.as_str().into()),
        })
    }
}

fn ports(ports: &[object::Port]) -> Box<[Port]> {
    let slim = |port: &object::Port| {
        Some(Port {
            name: port.name.as_str().into(),
            protocol: port.protocol.to_ascii_lowercase().into(),
            number: port.number()?,
        })
    };
    ports.iter().filter_map(slim).collect()
}
