//! Pods that send queries to a node, and a record of every reply that they get.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Edns, Message};
use hickory_proto::rr::RecordType;
use hickory_proto::rr::rdata::opt::{ClientSubnet, EdnsOption};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::Instant;

use super::message::{self, framed, read_frame};
use super::node::{LOCAL_IP, Node};
use crate::client::Transport;

/// A pod reuses its connection for this long, which is well inside the server's idle timeout.
const CONNECTION_REUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Query {
    pub name: String,
    pub qtype: RecordType,
    pub pod: u8,
    pub address: IpAddr,
    pub transport: Transport,
    pub edns_size: Option<u16>,
    pub checking_disabled: bool,
    pub has_subnet: bool,
    pub dnssec_ok: bool,
}

impl Query {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            qtype: RecordType::A,
            pod: 1,
            address: LOCAL_IP,
            transport: Transport::Udp,
            edns_size: None,
            checking_disabled: false,
            has_subnet: false,
            dnssec_ok: false,
        }
    }

    fn encode(&self, id: u16) -> Vec<u8> {
        let mut message = message::query(id, &self.name, self.qtype);
        message.metadata.checking_disabled = self.checking_disabled;
        if let Some(size) = self.edns_size {
            let mut edns = Edns::new();
            edns.set_max_payload(size);
            message.set_edns(edns);
        }
        if self.dnssec_ok {
            message
                .edns
                .get_or_insert_with(Edns::new)
                .set_dnssec_ok(true);
        }
        if self.has_subnet {
            let subnet = ClientSubnet::new([10, 244, 0, 0].into(), 24, 0);
            let edns = message.edns.get_or_insert_with(Edns::new);
            edns.options_mut().insert(EdnsOption::Subnet(subnet));
        }
        message.to_vec().unwrap()
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub message: Message,
    pub len: usize,
    pub at: Instant,
    pub from_kernel: bool,
}

impl Reply {
    pub fn source(&self) -> &'static str {
        if self.from_kernel { "kernel" } else { "daemon" }
    }
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub query: Query,
    pub at: Instant,
    /// How many reloads came before it. Several events can have the same time.
    pub reloads_before: usize,
    pub replies: Vec<Reply>,
}

/// Every query so far. Its index is also its ID.
#[derive(Default)]
pub struct Record {
    pub sent: Mutex<Vec<Sent>>,
    changed: Notify,
}

impl Record {
    fn receive(&self, bytes: &[u8], from_kernel: bool) {
        let message = Message::from_vec(bytes).expect("the daemon sent a well-formed reply");
        self.sent.lock()[usize::from(message.id)]
            .replies
            .push(Reply {
                message,
                len: bytes.len(),
                at: Instant::now(),
                from_kernel,
            });
        self.changed.notify_waiters();
    }

    pub async fn wait_for_reply(&self, index: usize) -> Sent {
        loop {
            let changed = self.changed.notified();
            let sent = self.sent.lock()[index].clone();
            if !sent.replies.is_empty() {
                return sent;
            }
            changed.await;
        }
    }
}

struct Connection {
    opened: Instant,
    frames: UnboundedSender<Vec<u8>>,
}

pub struct Clients {
    node: Arc<Node>,
    pub record: Arc<Record>,
    connections: HashMap<(u8, IpAddr), Connection>,
}

impl Clients {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            record: Arc::default(),
            connections: HashMap::new(),
        }
    }

    /// Returns the query's index in the record.
    pub fn send(&mut self, query: Query) -> usize {
        let index = self.record.sent.lock().len();
        let packet = query.encode(index.try_into().expect("no more queries than IDs"));
        let (pod, address, transport) = (query.pod, query.address, query.transport);
        self.record.sent.lock().push(Sent {
            query,
            at: Instant::now(),
            reloads_before: self.node.reloads(),
            replies: Vec::new(),
        });
        match transport {
            Transport::Udp => self.send_datagram(pod, address, &packet),
            Transport::Tcp => self.send_frame(pod, address, framed(&packet)),
        }
        index
    }

    /// Each connection still gets the replies to its queries.
    pub fn close_connections(&mut self) {
        self.connections.clear();
    }

    fn send_datagram(&self, pod: u8, address: IpAddr, packet: &[u8]) {
        if let Some(hit) = self.node.kernel_hit(address, packet) {
            return self.record.receive(&hit, true);
        }
        let (reply, record) = (self.node.send(pod, address, packet), self.record.clone());
        tokio::spawn(async move {
            if let Some(reply) = reply.await {
                record.receive(&reply, false);
            }
        });
    }

    fn send_frame(&mut self, pod: u8, address: IpAddr, frame: Vec<u8>) {
        let current = self.connections.get(&(pod, address));
        if current.is_none_or(|connection| connection.opened.elapsed() > CONNECTION_REUSE) {
            self.connections
                .insert((pod, address), self.connect(pod, address));
        }
        let _ = self.connections[&(pod, address)].frames.send(frame);
    }

    fn connect(&self, pod: u8, address: IpAddr) -> Connection {
        let (mut reader, mut writer) = tokio::io::split(self.node.connect(pod, address));
        let (frames, mut unsent) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(frame) = unsent.recv().await {
                writer.write_all(&frame).await?;
            }
            writer.shutdown().await
        });
        let record = self.record.clone();
        tokio::spawn(async move {
            while let Ok(reply) = read_frame(&mut reader).await {
                record.receive(&reply, false);
            }
        });
        Connection {
            opened: Instant::now(),
            frames,
        }
    }
}
