//! The queries and replies that the programs copy to the daemon under `--mode observe`.

use std::io;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Zeroable;
use dnsebpf_common::{PodRole, Tag, Workspace};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::control::ControlBlock;
use super::slots::InterfaceTable;

pub(crate) struct Observation<'a> {
    /// `None` for a reply.
    pub asker: Option<Asker>,
    pub client_port: u16,
    pub is_tcp: bool,
    /// As much of the payload as the programs load, which is about 400 bytes.
    pub payload: &'a [u8],
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Asker {
    /// `None` for host processes and unhooked pods.
    pub interface: Option<u32>,
    pub source: SocketAddr,
    /// The steered address that it asked.
    pub asked: IpAddr,
    pub would_be_served: bool,
}

pub(crate) struct Observations {
    ring: AsyncFd<RingBuf<MapData>>,
    workspace: Box<Workspace>,
}

impl Observations {
    /// Call this on a tokio runtime.
    #[allow(unsafe_code)]
    pub(super) fn new(ring: RingBuf<MapData>) -> Result<Self> {
        Ok(Self {
            // SAFETY: the ring owns its descriptor, and neither changes nor closes it until it is
            // dropped.
            ring: unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?,
            workspace: Box::new(Workspace::zeroed()),
        })
    }

    /// Waits for packets, and passes on up to `most` of them. Returns whether any are left.
    pub(super) async fn read(
        &mut self,
        control: &ControlBlock,
        interfaces: &InterfaceTable,
        most: usize,
        mut each: impl FnMut(Observation),
    ) -> io::Result<bool> {
        let mut readiness = self.ring.readable_mut().await?;
        for _ in 0..most {
            let Some(record) = readiness.get_inner_mut().next() else {
                readiness.clear_ready();
                return Ok(false);
            };
            let bytes = bytemuck::bytes_of_mut(&mut *self.workspace);
            let len = record.len().min(bytes.len());
            bytes[..len].copy_from_slice(&record[..len]);
            if let Some(observation) = decode(&self.workspace, control, interfaces) {
                each(observation);
            }
        }
        Ok(true)
    }
}

fn decode<'a>(
    workspace: &'a Workspace,
    control: &ControlBlock,
    interfaces: &InterfaceTable,
) -> Option<Observation<'a>> {
    let (payload, is_whole) = workspace.payload()?;
    let packet = &workspace.exchange.packet;
    // The port tells the direction. The QR bit would let a pod pass its packet off as a reply.
    let asker = if packet.destination_port == control.port() {
        Some(asker(workspace, control, interfaces)?)
    } else {
        None
    };
    Some(Observation {
        client_port: asker.map_or(packet.destination_port, |it| it.source.port()),
        asker,
        is_tcp: packet.is_tcp(),
        payload,
        is_whole,
    })
}

fn asker(
    workspace: &Workspace,
    control: &ControlBlock,
    interfaces: &InterfaceTable,
) -> Option<Asker> {
    let transaction = &workspace.exchange;
    let pod = interfaces.get(transaction.slot & !Tag::BY_FRONT);
    let is_by_front = transaction.slot & Tag::BY_FRONT != 0;
    let packet = &transaction.packet;
    // A connection's later segments do not tell which ClusterIP the host asked.
    let asked = if transaction.slot == Tag::HOST_AT_CLUSTER_IP && packet.is_tcp() {
        control.cluster_ip(packet.is_ipv6())?
    } else {
        control.steered(transaction.address.into())?.0
    };
    Some(Asker {
        interface: pod.map(|pod| pod.ifindex),
        source: SocketAddr::new(packet.source.into(), packet.source_port),
        asked,
        would_be_served: is_by_front || pod.is_none_or(|pod| pod.role == PodRole::Served as u32),
    })
}
