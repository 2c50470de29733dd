//! Fills the store of a `kubernetes` directive.

mod objects;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::kube::Client;
use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::info;

use self::objects::{Converter, IMPORT_LABEL};
use super::footprint::{Footprint, tree_slot};
use super::health::{Failure, Health};
use super::ledger::{Id, Ledger, REVIEW_INTERVAL};
use super::limits::Allowance;
use super::object;
use super::query::Query;
use super::resource::{Kind, Resource};
use super::watch::{Change, follow};
use super::{Args, client};
use crate::config::{Kubernetes, PodMode, Settings};
use crate::essential;
use crate::resolve::kubernetes::objects::{Key, Object, Table, key};
use crate::resolve::kubernetes::{Contents, Feed, ObjectStore, Progress};

/// The minimum time between flushes. Each flush scans the cache for answers that changed, so a
/// burst of changes is batched.
const FLUSH_INTERVAL: Duration = Duration::from_millis(25);
const CREDENTIALS_INTERVAL: Duration = Duration::from_secs(2);

pub fn feed(args: &Args) -> Arc<Feed> {
    feed_within(args, Settings::MEMORY_LIMIT)
}

/// Like [`feed`], with the `--memory-limit` from which the limit on objects follows.
pub(crate) fn feed_within(args: &Args, memory_limit: usize) -> Arc<Feed> {
    let flag = args.kubeconfig.clone();
    let allowance = Allowance::for_directives(memory_limit);
    Arc::new(move |settings, store| {
        // The task ends when the set is dropped.
        let mut task = JoinSet::new();
        task.spawn_on(
            essential::task(
                "kubernetes directive",
                fill(settings.clone(), flag.clone(), store, allowance.clone()),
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
    /// The table that each watch fills.
    tables: Vec<Table>,
    /// The tables whose watches have not yet finished their first list.
    unlisted: Vec<Table>,
    ledger: Ledger,
    started: Instant,
    converter: Converter,
}

fn watches(settings: &Kubernetes, contents: Contents) -> Vec<(Table, Query)> {
    let labels = settings.labels.as_deref();
    let labelled = |kind| Query::all(kind).labelled(labels);
    let namespaces = Query::all(Kind::Namespace).labelled(settings.namespace_labels.as_deref());
    let mut watches = vec![(Table::Namespaces, namespaces)];
    if contents == Contents::Imports {
        let imports = Resource {
            group: "multicluster.x-k8s.io".into(),
            version: "v1alpha1".into(),
            plural: "serviceimports".into(),
            is_namespaced: true,
        };
        let imported = Vec::from_iter(labels.into_iter().chain([IMPORT_LABEL])).join(",");
        let slices = Query::all(Kind::EndpointSlice).labelled(Some(&imported));
        watches.push((Table::Services, Query::all(imports)));
        watches.push((Table::Slices, slices));
        return watches;
    }
    watches.push((Table::Services, labelled(Kind::Service)));
    if !settings.no_endpoints {
        watches.push((Table::Slices, labelled(Kind::EndpointSlice)));
    }
    if settings.pods == PodMode::Verified {
        watches.push((Table::Pods, labelled(Kind::Pod)));
    }
    watches
}

async fn fill(
    settings: Kubernetes,
    flag: Option<PathBuf>,
    store: Arc<ObjectStore>,
    allowance: Allowance,
) {
    let client = wait_for_client(&settings, &flag, &store).await;
    let watches = watches(&settings, store.contents);
    let tables: Vec<_> = watches.iter().map(|(table, _)| *table).collect();
    let writer = Arc::new(Mutex::new(StoreWriter {
        store: store.clone(),
        unlisted: tables.clone(),
        ledger: Ledger::new("kubernetes_directive", allowance, tables.len()),
        tables,
        started: Instant::now(),
        converter: Converter {
            contents: store.contents,
            pod_names: settings.endpoint_pod_names,
        },
    }));
    let (mut tasks, changed) = (JoinSet::new(), Arc::new(Notify::new()));
    for (index, (_, query)) in watches.into_iter().enumerate() {
        let relists = writer.lock().ledger.relist_requests();
        let (writer, changed) = (writer.clone(), changed.clone());
        let apply = move |change| {
            writer.lock().apply(index, change);
            changed.notify_one();
        };
        let watch = follow(client.clone(), query, relists, Box::new(apply));
        tasks.spawn(essential::task("API watch", watch));
    }
    let mut reviews = tokio::time::interval(REVIEW_INTERVAL);
    loop {
        tokio::select! {
            _ = reviews.tick() => writer.lock().ledger.review(),
            () = changed.notified() => {
                store.flush();
                tokio::time::sleep(FLUSH_INTERVAL).await;
            }
        }
    }
}

/// A Namespace counts as an object within itself, since only the names there depend on it.
fn id_of<'a>(watch: usize, namespace: &'a str, name: &'a str) -> Id<'a> {
    let namespace = if namespace.is_empty() {
        name
    } else {
        namespace
    };
    Id {
        watch,
        namespace,
        name,
    }
}

impl StoreWriter {
    fn apply(&mut self, watch: usize, change: Change) {
        let table = self.tables[watch];
        match change {
            Change::ListStarted => self.ledger.start_list(watch),
            Change::Put(object) => self.set(watch, &object, self.converter.convert(table, &object)),
            Change::Remove(object) => self.set(watch, &object, None),
            Change::TooLarge(object) => {
                let id = id_of(watch, object.namespace(), object.name());
                self.ledger.record_too_large(id);
                self.evict();
            }
            Change::ListEnded => {
                self.ledger.end_list(watch);
                self.drop_what_is_not_held(watch);
                self.publish_incomplete();
                let is_last = self.unlisted == [table];
                self.unlisted.retain(|unlisted| *unlisted != table);
                if is_last {
                    self.store.set_progress(Progress::Synced);
                    let took = self.started.elapsed().as_millis();
                    info!("kubernetes: read the cluster's names in {took} ms");
                }
            }
            Change::Following(_) => {}
            Change::Failed(_) => self.store.set_progress(Progress::Failing),
        }
        self.publish_incomplete();
    }

    fn set(&mut self, watch: usize, object: &object::Object, kept: Option<Object>) {
        let id = id_of(watch, object.namespace(), object.name());
        let key = key(object.namespace(), object.name());
        let slot = key.heap_bytes() + tree_slot::<(Key, Object)>();
        self.ledger
            .record(id, kept.as_ref().map(|kept| slot + kept.heap_bytes()));
        self.evict();
        let kept = kept.filter(|_| self.ledger.holds(id));
        self.store.set(self.tables[watch], key, kept);
    }

    fn evict(&mut self) {
        if self.ledger.evict() {
            // This comes first, or a query could find a name missing and deny it.
            self.publish_incomplete();
            (0..self.tables.len()).for_each(|watch| self.drop_what_is_not_held(watch));
        }
    }

    fn publish_incomplete(&mut self) {
        if let Some(namespaces) = self.ledger.take_incomplete() {
            self.store.set_incomplete(namespaces.into_iter().collect());
        }
    }

    fn drop_what_is_not_held(&self, watch: usize) {
        self.store.retain(self.tables[watch], &|namespace, name| {
            self.ledger.holds(id_of(watch, namespace, name))
        });
    }
}
