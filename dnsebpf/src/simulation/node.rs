//! A daemon's parts, wired as `daemon` wires them, on a simulated network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::io::DuplexStream;
use tokio::sync::{Notify, watch};

use super::clock::PausedClock;
use super::kernel::Kernel;
use super::network::{SimulatedNetwork, Upstreams};
use crate::config::{self, Settings};
use crate::dataplane::Arrival;
use crate::essential::Task;
use crate::kube::{Policy, Verdicts};
use crate::resolve::kubernetes::Feed;
use crate::resolve::read_ahead::{Counts, ReadAhead};
use crate::resolve::{Context, Routing, RoutingBuilder, SharedCache, SharedState};
use crate::runtime::{Instance, Maintenance, Routings, Swap};
use crate::serve::{self, Server};

pub const LOCAL_IP: IpAddr = Settings::LOCAL_IP;
pub const CLUSTER_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10));
const STEERED: [IpAddr; 2] = [LOCAL_IP, CLUSTER_IP];

/// As much as a real connection's buffers hold.
const STREAM_BUFFER: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub cache_bytes: usize,
    pub waiting_room: usize,
    /// Lowers each block's capacities, which a Corefile cannot set below 1,024.
    pub cache_entries: usize,
}

impl Default for Limits {
    /// Those of the default `--memory-limit`.
    fn default() -> Self {
        Self {
            cache_bytes: 8 << 20,
            waiting_room: 4096,
            cache_entries: usize::MAX,
        }
    }
}

pub struct Node {
    pub instance: Arc<Instance>,
    pub server: Arc<Server>,
    pub kernel: Arc<Kernel>,
    pub network: Arc<SimulatedNetwork>,
    pub read_ahead: Counts,
    limits: Limits,
    context: Context,
    pub builder: Mutex<RoutingBuilder>,
    loads: AtomicUsize,
    reloaded: Arc<Notify>,
    maintenance: Mutex<Option<Task>>,
}

impl Node {
    /// It serves nothing until [`Self::load`]. `seed` decides the order of `policy random`.
    pub fn new(upstreams: Arc<dyn Upstreams>, limits: Limits, seed: u64) -> Arc<Self> {
        let (kernel, clock) = (Arc::new(Kernel::default()), Arc::new(PausedClock::new()));
        let cache = SharedCache::with_clock(limits.cache_bytes, Some(kernel.clone()), clock);
        let cache = Arc::new(cache);
        let (_, verdicts) = watch::channel(Verdicts {
            policy: Policy::Ignored,
            cni: None,
            pods: Vec::new(),
        });
        let instance = Instance::new(Settings::default(), None, cache.clone(), verdicts);
        let (domain, read_ahead) = (instance.settings.cluster_domain.clone(), Counts::default());
        (instance.read_ahead)
            .get_or_init(|| ReadAhead::new(domain, cache.clone(), read_ahead.clone()));

        let network = Arc::new(SimulatedNetwork {
            upstreams,
            traffic: Arc::default(),
        });
        let context = Context {
            shared: SharedState::new(network.clone(), StdRng::seed_from_u64(seed)),
            ..Context::default()
        };
        let builder = RoutingBuilder::new(cache, limits.waiting_room, Some(53), context.clone());
        let serving = serve::Limits {
            tcp_connections: 512,
            socket_buffer_bytes: 0,
        };
        let reloaded = Arc::new(Notify::new());
        Arc::new(Self {
            server: Server::with_tag_decoder(instance.clone(), serving, Box::new(decode_tag)),
            maintenance: Some(Task::spawn(maintain(instance.clone(), reloaded.clone()))).into(),
            builder: Mutex::new(builder),
            context,
            instance,
            kernel,
            network,
            read_ahead,
            limits,
            loads: AtomicUsize::new(0),
            reloaded,
        })
    }

    /// For a test that does the cache's periodic work itself.
    pub fn stop_maintenance(&self) {
        self.maintenance.lock().take();
    }

    /// Has `feed` stand in for the API's watches. Call it before the first load.
    pub fn feed_with(&self, feed: Arc<Feed>) {
        *self.builder.lock() = self.new_builder(Context {
            kubernetes: Some(feed),
            ..self.context.clone()
        });
    }

    fn new_builder(&self, context: Context) -> RoutingBuilder {
        let cache = self.instance.cache.clone();
        RoutingBuilder::new(cache, self.limits.waiting_room, Some(53), context)
    }

    /// Reloads with no query in between.
    pub fn load(&self, corefile: &str) {
        let mut reload = Box::pin(self.reload(corefile, |_| Ok(())));
        while (&mut reload).now_or_never().is_none() {}
    }

    /// `steer` is called where the daemon tells the dataplane.
    pub async fn reload(&self, corefile: &str, steer: impl FnOnce(&Routing) -> Result<()>) {
        let loaded = config::check_text(corefile);
        let loaded = loaded.unwrap_or_else(|report| panic!("{report}"));
        // The originals must outlive the build, since the blocks' extensions go with them.
        let mut config = loaded.config.clone();
        let edited = Arc::make_mut(&mut config);
        edited.addresses.cluster_ips = vec![CLUSTER_IP];
        for block in &mut edited.blocks {
            if let Some(cache) = &mut Arc::make_mut(block).cache {
                for limits in [&mut cache.success, &mut cache.denial] {
                    limits.capacity = limits.capacity.min(self.limits.cache_entries);
                }
            }
        }
        let running = self.instance.routing();
        if config != running.config {
            let routing = self.builder.lock().build(&config, &running).unwrap();
            let swap = Swap::prepare(&self.instance, routing).unwrap();
            swap.commit(&self.instance, steer).await.unwrap();
        }
        self.loads.fetch_add(1, Ordering::Relaxed);
        self.reloaded.notify_one();
    }

    /// What the `config` thread would load with, in place of [`Self::reload`].
    pub fn routings(&self) -> Routings {
        let builder = self.new_builder(self.context.clone());
        Routings::new(self.instance.clone(), builder)
    }

    /// How many loads there have been after the first.
    pub fn reloads(&self) -> usize {
        self.loads.load(Ordering::Relaxed) - 1
    }

    /// The reply that the kernel would give to a datagram, with no help from the daemon.
    pub fn kernel_hit(&self, address: IpAddr, packet: &[u8]) -> Option<Vec<u8>> {
        let scope = self
            .instance
            .routing()
            .steered_view(address, false)?
            .scope()?;
        let now = self.instance.cache.clock().now_ns();
        self.kernel.answer(packet, scope, now)
    }

    /// Steers a pod's datagram to the daemon.
    pub fn send(
        &self,
        pod: u8,
        address: IpAddr,
        packet: &[u8],
    ) -> BoxFuture<'static, Option<Vec<u8>>> {
        self.server
            .receive_datagram(packet, peer(pod), tag(pod, address))
    }

    /// Opens a TCP connection from a pod.
    pub fn connect(&self, pod: u8, address: IpAddr) -> DuplexStream {
        let (pod_end, daemon_end) = tokio::io::duplex(STREAM_BUFFER);
        self.server
            .accept_stream(daemon_end, peer(pod), tag(pod, address));
        pod_end
    }
}

async fn maintain(instance: Arc<Instance>, reloaded: Arc<Notify>) {
    let mut maintenance = Maintenance::new();
    loop {
        tokio::select! {
            biased;
            () = reloaded.notified() => {}
            () = maintenance.run_next(&instance) => {}
        }
    }
}

fn peer(pod: u8) -> SocketAddr {
    ([10, 244, 0, pod], 40_000).into()
}

fn tag(pod: u8, address: IpAddr) -> IpAddr {
    let index = STEERED.iter().position(|&steered| steered == address);
    [240, 0, pod, index.expect("a steered address") as u8].into()
}

fn decode_tag(tag: IpAddr) -> Option<Arrival> {
    let IpAddr::V4(tag) = tag else { return None };
    let [_, _, pod, index] = tag.octets();
    Some(Arrival {
        address: STEERED[usize::from(index)],
        scope: 0,
        interface: pod.into(),
        hooked: true,
        cluster_dns: false,
        max_udp_size: u16::MAX,
    })
}
