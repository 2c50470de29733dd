//! The table of cluster DNS's pods, by which the programs recognise a query that a load balancer
//! has already translated.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use aya::maps::MapData;
use dnsebpf_common::shared::{Balanced, ENDPOINT_TABLE_LEN, SharedEndpoint, SharedSteering};
use dnsebpf_common::{Address, Tag};
use parking_lot::Mutex;

use super::programs::{ENDPOINTS, LoadedObject};
use super::shared_memory::SharedMemory;

/// The spare elements let a removed endpoint's replies go out before its element is used again.
const MAX_ENDPOINTS: usize = 480;

/// One of cluster DNS's pods, at the port to which its Service sends UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DnsEndpoint {
    pub address: SocketAddr,
    /// The ClusterIP of the same family.
    pub service: IpAddr,
    /// Whether the Service sends TCP to the same port.
    pub has_tcp: bool,
    pub is_on_node: bool,
}

pub(crate) struct EndpointTable {
    steering: Arc<SharedMemory<SharedSteering>>,
    table: Mutex<Table>,
}

struct Table {
    elements: SharedMemory<SharedEndpoint>,
    kernel_indexes: aya::maps::HashMap<MapData, [u64; 2], u32>,
    indexes: HashMap<DnsEndpoint, u32>,
    /// Elements are taken in turn, so that a freed one is not reused soon.
    last_taken: u32,
    left_out: usize,
}

impl EndpointTable {
    /// Starts with the predecessor's endpoints, so that its connections go on until the API is read.
    pub(super) fn new(
        object: &mut LoadedObject,
        steering: Arc<SharedMemory<SharedSteering>>,
        predecessor: Option<&Path>,
    ) -> Result<Self> {
        let table = Self {
            steering,
            table: Mutex::new(Table {
                elements: SharedMemory::map(object.take_array(ENDPOINTS)?)?,
                kernel_indexes: object.take_map("ENDPOINT_INDEXES")?.try_into()?,
                indexes: HashMap::new(),
                last_taken: 0,
                left_out: 0,
            }),
        };
        table.replace(&predecessor.and_then(endpoints_in).unwrap_or_default())?;
        Ok(table)
    }

    /// Keeps the first [`MAX_ENDPOINTS`] addresses. An endpoint that stays is steered throughout.
    pub fn replace(&self, endpoints: &[DnsEndpoint]) -> Result<()> {
        let mut wanted = HashMap::new();
        for endpoint in endpoints {
            if wanted.len() < MAX_ENDPOINTS {
                wanted.entry(endpoint.address.ip()).or_insert(*endpoint);
            }
        }
        let mut table = self.table.lock();
        let is_left_out = |it: &&DnsEndpoint| !wanted.contains_key(&it.address.ip());
        table.left_out = endpoints.iter().filter(is_left_out).count();
        let is_stale = |held: &&DnsEndpoint| wanted.get(&held.address.ip()) != Some(held);
        for endpoint in Vec::from_iter(table.indexes.keys().filter(is_stale).copied()) {
            table.remove(&endpoint);
        }
        // The programs look for one port besides the steered one. While pods move between two, the
        // others keep their ordinary path.
        let mut ports = endpoints.iter().map(|endpoint| endpoint.address.port());
        let port = ports.find(|&port| port != 53).unwrap_or(53);
        self.steering[0].endpoint_port.store(port.into(), Relaxed);
        wanted.values().try_for_each(|endpoint| table.add(endpoint))
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        let table = self.table.lock();
        table.indexes.keys().map(|it| it.address).collect()
    }

    /// Returns how many endpoints did not fit.
    pub fn left_out(&self) -> usize {
        self.table.lock().left_out
    }

    /// Returns the ClusterIP, the IPv4 one if there are two.
    pub fn service(&self) -> Option<IpAddr> {
        self.table.lock().indexes.keys().map(|it| it.service).min()
    }

    pub fn balanced(&self) -> Balanced {
        Balanced(self.steering[0].balanced.load(Relaxed))
    }

    pub fn set_balanced(&self, balanced: Balanced) {
        self.steering[0].balanced.store(balanced.0, Relaxed);
    }
}

impl Table {
    fn add(&mut self, endpoint: &DnsEndpoint) -> Result<()> {
        if self.indexes.contains_key(endpoint) {
            return Ok(());
        }
        let mut in_turn = (self.last_taken + 1..ENDPOINT_TABLE_LEN).chain(1..=self.last_taken);
        let is_free = |&index: &u32| {
            index != u32::from(Tag::UNUSABLE_ENDPOINT)
                && self.elements[index as usize].is_current.load(Relaxed) == 0
        };
        let index = in_turn.find(is_free).context("the table is full")?;
        let (element, ip) = (&self.elements[index as usize], endpoint.address.ip().into());
        element.ip.store(ip);
        element.service.store(endpoint.service.into());
        element.port.store(endpoint.address.port().into(), Relaxed);
        element.has_tcp.store(endpoint.has_tcp.into(), Relaxed);
        (element.is_on_node).store(endpoint.is_on_node.into(), Relaxed);
        self.kernel_indexes.insert(ip.0, index, 0)?;
        element.is_current.store(1, Relaxed);
        self.indexes.insert(*endpoint, index);
        self.last_taken = index;
        Ok(())
    }

    fn remove(&mut self, endpoint: &DnsEndpoint) {
        if let Some(index) = self.indexes.remove(endpoint) {
            let ip = Address::from(endpoint.address.ip());
            let _ = self.kernel_indexes.remove(&ip.0);
            self.elements[index as usize].is_current.store(0, Relaxed);
        }
    }
}

/// Returns the endpoints in the table that is pinned in `directory`. The first release has none.
fn endpoints_in(directory: &Path) -> Option<Vec<DnsEndpoint>> {
    let pinned = MapData::from_pin(directory.join(ENDPOINTS)).ok()?;
    let elements = SharedMemory::<SharedEndpoint>::map(pinned).ok()?;
    let current = (elements.iter()).filter(|element| element.is_current.load(Relaxed) != 0);
    let endpoints = current.map(|element| DnsEndpoint {
        address: SocketAddr::new(element.ip.load().into(), element.port()),
        service: element.service.load().into(),
        has_tcp: element.has_tcp.load(Relaxed) != 0,
        is_on_node: element.is_on_node.load(Relaxed) != 0,
    });
    Some(endpoints.collect())
}
