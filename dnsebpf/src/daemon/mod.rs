//! Wires the parts together, and runs them until the process is told to stop.
//!
//! `Daemon::start` loads the first configuration, starts the dataplane and opens the listeners.
//! `startup` then takes the hooks over. From there the daemon waits for signals and for new
//! configurations, which `config_thread` loads, `trial` chooses among, and `reload` applies. Apart
//! from loading, building, choosing and the takeover's blocking calls, this runs on the thread that
//! answers queries.

mod budget;
mod cluster;
mod config_thread;
mod endpoints;
mod fallback_address;
mod impairments;
mod kernel;
mod leftovers;
pub(crate) mod lock;
mod predecessor;
mod reload;
mod resolv_conf;
mod shutdown;
mod signals;
mod startup;
mod trial;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tracing::info;

use self::budget::Budget;
use self::config_thread::{ConfigThread, Prepared};
pub(crate) use self::endpoints::SocketBalancer;
use self::lock::RunLock;
use self::signals::{Action, Signals};
use crate::admin::{self, HttpListeners};
use crate::cache::Projection;
use crate::config::{Loader, Settings, Zone};
use crate::dataplane::leftovers::Rules;
use crate::dataplane::{Audience, Dataplane, HostOptions, Mode, allocator};
use crate::essential;
use crate::host::{self, ResolvConf};
use crate::kube::{self, Kube};
use crate::observe::{self, logging};
use crate::preview::Preview;
use crate::resolve::read_ahead::{self, ReadAhead};
use crate::resolve::{self, RoutingBuilder, SharedCache};
use crate::runtime::{self, Instance, Maintenance, Phase, Routings};
use crate::serve::{Listeners, Server};
use crate::version::VERSION;

#[doc(hidden)]
pub use crate::released::daemon::*;

/// The flags that say whose queries are steered and how they are served, and for which [`Settings`]
/// has no field.
#[derive(Clone, Debug, Default)]
pub(crate) struct SteeringOptions {
    pub mode: Mode,
    pub compare_rate: u32,
    pub socket_balancer: SocketBalancer,
    pub host: HostOptions,
    pub selectors: kube::Selectors,
    pub reads_ahead: bool,
}

/// The flags that bear on loading the configuration, and for which [`Settings`] has no field.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoadOptions {
    pub force_tcp: Vec<Zone>,
    /// Whether the Corefile may show another domain than that of the settings.
    pub learns_cluster_domain: bool,
}

/// For a caller that has something to log ahead of [`serve`].
pub(crate) fn start_logging(settings: &Settings) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        allocator::fix_thresholds();
        logging::init(settings.log_format, settings.log_level);
        info!("dnsebpf {VERSION} is starting");
    });
}

pub(crate) fn serve(
    settings: Settings,
    steering: SteeringOptions,
    loading: LoadOptions,
    kube: &kube::Args,
    host: host::Args,
    kubelet: host::KubeletArgs,
) -> Result<()> {
    start_logging(&settings);
    // Each query that waits on an upstream may hold a socket.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let daemon = async {
        let mut signals = Signals::install().context("cannot handle signals")?;
        Daemon::start(settings, steering, loading, kube, host, kubelet)
            .await?
            .run(&mut signals)
            .await
    };
    // A panic that left `serve` would end the process before its message was written.
    let outcome = runtime.block_on(AssertUnwindSafe(daemon).catch_unwind());
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the main loop panicked")));
    runtime.shutdown_background();
    logging::flush();
    outcome
}

struct Daemon {
    instance: Arc<Instance>,
    server: Arc<Server>,
    listeners: Listeners,
    http: HttpListeners,
    config_thread: ConfigThread,
    kube: Kube,
    resolv_conf: ResolvConf,
    leftovers: watch::Receiver<Rules>,
    /// Why a running instance is left in charge, while one is.
    held_back: watch::Sender<Option<String>>,
    _lock: Option<RunLock>,
}

impl Daemon {
    /// Opens the listeners. Nothing is steered to them yet.
    async fn start(
        mut settings: Settings,
        steering: SteeringOptions,
        loading: LoadOptions,
        kube_args: &kube::Args,
        mut host: host::Args,
        kubelet: host::KubeletArgs,
    ) -> Result<Self> {
        let kube = cluster::watch(&settings, kube_args, steering.selectors.clone(), &host)?;
        if loading.learns_cluster_domain {
            cluster::learn_domain(&mut settings, &kube).await;
        }
        let manages_resolv_conf = host.manage_resolv_conf.is_some();
        if steering.mode == Mode::Observe {
            host.manage_resolv_conf = None;
        }
        let resolv_conf = ResolvConf::claim(host, &settings.state_dir).with_kubelet(kubelet);
        let mut loader = Loader::new(settings.clone()).forcing_tcp(loading.force_tcp);
        if let Some(cluster) = kube.cluster.borrow().clone() {
            loader.set_cluster(cluster);
            loader.set_api_facts(kube.api_facts.borrow().clone());
        }
        let mut first = loader.propose_first().map_err(|report| {
            anyhow!("the configuration is invalid, and no saved one loads:\n{report}")
        })?;
        let loaded = loader.announce(&mut first);

        let budget = Budget::new(settings.memory_limit);
        observe::history::lock().set_budget(budget.history_bytes);
        let dataplane = kernel::start(&settings, &steering, &budget, manages_resolv_conf)?;
        let leftovers = leftovers::follow(&settings)?;
        let projection = dataplane
            .as_ref()
            .filter(|_| steering.mode == Mode::Serve)
            .map(|dataplane| dataplane.cache() as Arc<dyn Projection>);
        let cache = Arc::new(SharedCache::new(budget.cache_bytes, projection));
        let steered_port = dataplane.is_some().then_some(settings.port);
        let instance = Instance::new(settings, dataplane, cache.clone(), kube.verdicts.clone());
        if let Some(reader) = kube.pod_reader.clone() {
            instance.pod_reader.get_or_init(|| reader);
        }
        let counts = read_ahead::Counts::registered();
        if steering.reads_ahead {
            let domain = instance.settings.cluster_domain.clone();
            (instance.read_ahead).get_or_init(|| ReadAhead::new(domain, cache.clone(), counts));
        }
        let mut context = resolve::Context {
            kubernetes: Some(kube::feed_within(kube_args, instance.settings.memory_limit)),
            ..Default::default()
        };
        context.shared.cluster_domain = instance.settings.cluster_domain.clone();
        context.shared.fallback =
            (instance.dataplane.as_ref()).map(|dataplane| dataplane.fallback().clone());
        let server = Server::new(instance.clone(), budget.serving);
        let mut builder = RoutingBuilder::new(cache, budget.waiting_room, steered_port, context);
        builder.relays = steering.mode == Mode::Observe;
        let mut routings = Routings::new(instance.clone(), builder);
        let prepared = Prepared::new(loaded, &mut routings);
        let (config_thread, follower) = ConfigThread::new(
            loader,
            routings,
            instance.settings.cluster_domain.clone(),
            kube.cluster.clone(),
            kube.api_facts.clone(),
            instance.holds_lock.subscribe(),
        );
        let mut daemon = Self {
            listeners: Listeners::new(server.clone()),
            http: HttpListeners::new(instance.clone()),
            instance,
            server,
            config_thread,
            kube,
            resolv_conf,
            leftovers,
            held_back: watch::Sender::default(),
            _lock: None,
        };
        daemon
            .apply(prepared)
            .await
            .and_then(|_| daemon.open(&steering))
            .and_then(|()| follower.spawn(first))
            .inspect_err(|_| daemon.close())?;
        Ok(daemon)
    }

    fn open(&self, steering: &SteeringOptions) -> Result<()> {
        essential::spawn("responsiveness", observe::watch_responsiveness());
        self.follow_cluster();
        let following = runtime::directory::follow_clients(self.instance.clone());
        essential::spawn("directory", following);
        if let Some(path) = self.instance.settings.probe_socket.clone() {
            essential::spawn(
                "probe socket",
                admin::answer_probes(self.instance.clone(), path),
            );
        }
        if let Some(dataplane) = &self.instance.dataplane {
            self.listeners
                .open_steered(dataplane, self.instance.settings.port)
                .context("cannot listen at the steered addresses")?;
            let dns_endpoints = self.kube.dns_endpoints.clone();
            endpoints::follow(dataplane.clone(), dns_endpoints, steering.socket_balancer);
            kernel::follow_host_verdict(dataplane.clone(), self.kube.serves_host.clone());
            kernel::maintain_fallback(&self.instance, dataplane, &self.leftovers);
            if let Some(events) = dataplane.take_events() {
                let following = runtime::follow_hit_events(self.instance.clone(), events);
                essential::spawn_fallible("kernel hits", following);
            }
            if let Some(observations) = dataplane.take_observations() {
                // The cache is all but unused, so the preview takes its memory.
                let bytes = self.instance.cache.store().budget();
                let preview = Preview::new(steering.compare_rate, bytes);
                let (instance, dataplane) = (self.instance.clone(), dataplane.clone());
                let observing = runtime::observe(instance, dataplane, observations?, preview);
                essential::spawn_fallible("observing", observing);
            }
        }
        Ok(())
    }

    async fn run(mut self, signals: &mut Signals) -> Result<()> {
        let ending = tokio::select! {
            ending = self.serve(signals) => ending,
            error = essential::failure() => Err(error),
        };
        self.instance.phase.send_replace(Phase::Stopping);
        self.release_resolv_conf().await;
        match ending {
            Ok(Action::Stop) => {
                let lameduck = self.instance.routing().config.lameduck;
                self.hand_over(lameduck, signals).await;
            }
            // The queries in hand can still be answered.
            Err(_) => self.hand_over(Duration::ZERO, signals).await,
            Ok(Action::Quit | Action::Reload) => {}
        }
        self.close();
        observe::dnstap::close_all().await;
        ending.map(|_| info!("stopped"))
    }

    /// Serves until a signal says to stop, and returns what that signal asks for.
    async fn serve(&mut self, signals: &mut Signals) -> Result<Action> {
        let instance = self.instance.clone();
        let mut held_back = self.held_back.subscribe();
        let bringing_up = startup::bring_up(
            &instance,
            instance.dataplane.as_ref(),
            self.config_thread.progress.clone(),
            self.held_back.clone(),
        );
        let mut bringing_up = pin!(bringing_up.fuse());
        let mut locking = pin!(RunLock::acquire(&instance.settings.run_dir).fuse());
        let mut resolv_conf_turn = pin!(resolv_conf::wait_for_turn(&instance).fuse());
        let mut maintenance = Maintenance::new();
        // The channel that stands in for the dataplane's is closed, so it never wakes the loop.
        let mut shares_node = (instance.dataplane.as_deref())
            .map_or_else(|| watch::channel(false).1, Dataplane::shares_node);
        shares_node.mark_changed();
        loop {
            tokio::select! {
                action = signals.next() => match action {
                    Action::Reload => self.config_thread.reload(),
                    ending => return Ok(ending),
                },
                brought_up = &mut bringing_up => {
                    brought_up?;
                    if instance.dataplane.is_some() && !*instance.holds_lock.borrow() {
                        essential::spawn("owner's socket", admin::serve_as_owner(instance.clone()));
                    }
                }
                Ok(()) = shares_node.changed() => self.http.set(&instance.routing().config),
                lock = &mut locking => self.take_ownership(lock),
                () = &mut resolv_conf_turn => self.manage_resolv_conf(),
                Some(job) = self.config_thread.jobs.recv() => self.reload(job).await,
                Ok(()) = held_back.changed() => self.report_to_cluster(),
                Ok(()) = self.leftovers.changed() => {
                    kernel::steer(&instance, &instance.routing(), &self.leftovers.borrow())?;
                }
                () = maintenance.run_next(&instance) => {
                    let is_cut_off = instance.dataplane.as_deref().is_some_and(Dataplane::is_cut_off);
                    anyhow::ensure!(!is_cut_off, "the cache's own veth was removed; a restart makes a new one");
                }
            }
        }
    }

    /// Starts what only one of two overlapping instances may do.
    fn take_ownership(&mut self, lock: RunLock) {
        self._lock = Some(lock);
        self.instance.holds_lock.send_replace(true);
        essential::spawn("admin socket", admin::serve(self.instance.clone()));
        essential::spawn("saving verdicts", self.kube.keep_saved());
    }

    async fn hand_over(&mut self, lameduck: Duration, signals: &mut Signals) {
        let stop_taking_queries = || {
            if let Some(dataplane) = &self.instance.dataplane {
                dataplane.serve(Audience::Nobody);
            }
            self.listeners.stop_accepting();
        };
        shutdown::hand_over(
            lameduck,
            stop_taking_queries,
            self.server.drain(),
            async || signals.next_ending().await,
        )
        .await;
    }

    fn close(&self) {
        if let Some(dataplane) = &self.instance.dataplane {
            dataplane.close();
        }
    }
}
