//! The daemon's side of steering the host's queries to the ClusterIP.
//!
//! The programs find those queries on the *exits*, the devices by which the host's packets leave.
//! No socket is ever changed, so none depends on us.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use aya::programs::cgroup_sock_addr::CgroupSockAddrLink;
use dnsebpf_common::shared::SharedHost;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cgroup;
use super::netlink::Link;
use super::programs::LoadedObject;
use super::shared_memory::SharedMemory;

#[derive(Clone, Debug, Default)]
pub(crate) struct HostOptions {
    pub is_enabled: bool,
    /// The cgroup whose unconnected sockets are followed.
    pub cgroup: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HostStatus {
    pub enabled: bool,
    /// Why the queries of unconnected UDP sockets are not cached, or `None` if they are.
    pub unconnected_uncached: Option<String>,
    pub packets: u64,
    /// Pods' veths are left out.
    pub exits: Vec<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub name: String,
    /// Why it could not be hooked.
    pub error: Option<String>,
}

pub(crate) struct HostQueries {
    is_enabled: bool,
    shared: SharedMemory<SharedHost>,
    headerless: Mutex<HashMap<MapData, u32, u8>>,
    exits: Mutex<BTreeMap<u32, Exit>>,
    /// What tells us where unconnected sockets send, or why nothing does.
    cgroup_links: Mutex<Result<Vec<CgroupSockAddrLink>, String>>,
}

impl HostQueries {
    pub(super) fn new(object: &mut LoadedObject, options: &HostOptions) -> Result<Self> {
        let cgroup_links = match &options.cgroup {
            Some(cgroup) if options.is_enabled => cgroup::attach(object, cgroup).map_err(|error| {
                let error = format!("--cgroup {}: {error:#}", cgroup.display());
                tracing::info!("the host's unconnected sockets are not cached: {error}");
                error
            }),
            _ => Err("--cgroup is not set".to_owned()),
        };
        Ok(Self {
            is_enabled: options.is_enabled,
            shared: SharedMemory::map(object.take_array("HOST")?)?,
            headerless: Mutex::new(object.take_map("HEADERLESS")?.try_into()?),
            exits: Mutex::default(),
            cgroup_links: Mutex::new(cgroup_links),
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Sets whether policy lets the host be served. Open connections keep their owner.
    pub fn set_served(&self, is_served: bool) {
        let is_served = is_served && self.is_enabled;
        self.shared[0].is_served.store(is_served.into(), Relaxed);
    }

    /// A balancer of the host's UDP makes our cgroup programs needless. They would also hide its own, if
    /// those are attached further up without `BPF_F_ALLOW_MULTI`.
    pub fn make_way_for_balancer(&self) {
        let mut links = self.cgroup_links.lock();
        if links.is_ok() {
            *links = Err("--cgroup was given up for a socket load balancer".to_owned());
        }
    }

    /// Tells the programs how to read the exit's packets, and then has `attach` hook it.
    pub(super) fn add_exit(&self, link: &Link, attach: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        if !link.is_ethernet {
            let inserted = self.headerless.lock().insert(link.index, 1, 0);
            result = inserted.context("too many interfaces are hooked");
        }
        let result = result.and_then(|()| attach());
        let exit = Exit {
            name: link.name.clone(),
            error: result.as_ref().err().map(|error| format!("{error:#}")),
        };
        let previous = self.exits.lock().insert(link.index, exit.clone());
        if let Some(error) = exit
            .error
            .as_ref()
            .filter(|_| previous.as_ref() != Some(&exit))
        {
            tracing::warn!(
                "the host's queries by {} are not cached: {error}",
                link.name
            );
        }
        result
    }

    /// Call this once the interface has other programs, or none.
    pub(super) fn forget_exit(&self, ifindex: u32) {
        if self.exits.lock().remove(&ifindex).is_some() {
            let _ = self.headerless.lock().remove(&ifindex);
        }
    }

    /// A socket load balancer shows what unconnected sockets ask, as a cgroup does.
    pub(super) fn status(&self, is_balanced: bool) -> HostStatus {
        let cgroup_error = self.cgroup_links.lock().as_ref().err().cloned();
        HostStatus {
            enabled: self.is_enabled,
            unconnected_uncached: cgroup_error.filter(|_| !is_balanced),
            packets: self.shared[0].packets.load(Relaxed),
            exits: self.exits.lock().values().cloned().collect(),
        }
    }
}
