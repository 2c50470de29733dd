//! One UDP socket.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::backlog::{self, Backlog};
use super::batch::{BATCH, Datagrams, Path};
use super::hand_back::HandBack;
use super::job::{Progress, Reply};
use super::overload::Overload;
use super::socket_memory::queue_state;
use super::{ListenerKind, Origin, Server, restart_on_panic};
use crate::client::{ClientId, Transport};
use crate::clock::next_tick;
use crate::metrics::register;
use crate::observe::history;
use crate::observe::recent::Limit;

static UNSENT: LazyLock<Counter> = LazyLock::new(|| {
    let help = "UDP replies that the socket did not take";
    register("dnsebpf_unsent_replies", help, Counter::default())
});

pub(super) struct UdpListener {
    socket: UdpSocket,
    /// Replies gather here while other tasks are ready to run, and leave together.
    outbox: Mutex<Datagrams>,
    outbox_filled: Notify,
}

impl UdpListener {
    /// The socket must be non-blocking, and report packet information.
    pub fn new(socket: std::net::UdpSocket, buffer_bytes: usize) -> io::Result<Arc<Self>> {
        LazyLock::force(&UNSENT);
        // The kernel doubles the size that it is given. The `Force` options may exceed the sysctl's
        // limit, but need a capability.
        let size = buffer_bytes / 2;
        setsockopt(&socket, sockopt::RcvBufForce, &size)
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &size))?;
        setsockopt(&socket, sockopt::SndBufForce, &size)
            .or_else(|_| setsockopt(&socket, sockopt::SndBuf, &size))?;
        Ok(Arc::new(Self {
            socket: UdpSocket::from_std(socket)?,
            outbox: Mutex::default(),
            outbox_filled: Notify::new(),
        }))
    }

    /// Leaves new queries to any other instance on the same port, while replies can still be sent.
    pub fn stop_receiving(&self) -> io::Result<()> {
        socket2::SockRef::from(&self.socket).connect(&self.socket.local_addr()?.into())
    }

    pub async fn serve(self: Arc<Self>, server: Arc<Server>, kind: ListenerKind) {
        restart_on_panic(|| self.listen(&server, kind)).await;
    }

    async fn listen(self: &Arc<Self>, server: &Arc<Server>, kind: ListenerKind) {
        let (mut inbox, mut overload) = (Datagrams::default(), Overload::new());
        let hand_back = HandBack::new(server, kind);
        let is_ipv6 = self.socket.local_addr().is_ok_and(|local| local.is_ipv6());
        let mut backlog = hand_back.as_ref().map(|hand_back| {
            let capacity = queue_state(&self.socket).map_or(0, |queue| queue.capacity);
            Backlog::new(hand_back.fallback(), is_ipv6, capacity as usize)
        });
        let mut checks = interval_at(next_tick(backlog::CHECK_INTERVAL), backlog::CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut has_more = false;
            tokio::select! {
                biased;
                Ok(()) = self.socket.readable() => {
                    has_more = self.receive(&mut inbox);
                    if let Some(backlog) = &mut backlog {
                        backlog.note_read(inbox.len() as u32, !has_more, now());
                    }
                    if !has_more {
                        overload.note_empty_queue();
                    } else if let Ok(queue) = queue_state(&self.socket) {
                        overload.note_backlog(&queue);
                    }
                    if has_more && let Some(read_ahead) = server.instance.read_ahead.get() {
                        read_ahead.pause();
                    }
                    self.take_queries(server, kind, &inbox, &overload, hand_back.as_ref());
                }
                () = self.outbox_filled.notified() => {}
                _ = checks.tick(), if backlog.is_some() => {
                    if let (Some(backlog), Ok(queue)) = (&mut backlog, queue_state(&self.socket)) {
                        backlog.check(queue.used == 0, now());
                    }
                }
            }
            self.flush(&mut self.outbox.lock());
            if has_more {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns whether more may be waiting.
    fn receive(&self, inbox: &mut Datagrams) -> bool {
        inbox.clear();
        let receive = || {
            if inbox.receive(&self.socket)? {
                return Ok(());
            }
            // A short batch emptied the queue. Saying so here saves the call that would find nothing.
            Err(io::ErrorKind::WouldBlock.into())
        };
        let outcome = self.socket.try_io(Interest::READABLE, receive);
        !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn take_queries(
        self: &Arc<Self>,
        server: &Server,
        kind: ListenerKind,
        inbox: &Datagrams,
        overload: &Overload,
        hand_back: Option<&Arc<HandBack>>,
    ) {
        let received = Instant::now();
        let queries = inbox.iter().filter_map(|(packet, path)| {
            let origin = server.origin(kind, path.peer, path.local, Transport::Udp, received)?;
            Some((packet, path, origin))
        });
        let mut senders: Vec<ClientId> = Vec::new();
        if overload.is_shedding() {
            senders.extend(queries.clone().map(|(_, _, origin)| origin.client.id));
        }
        for (packet, path, origin) in queries {
            if !overload.sheds(origin.client.id, &senders) {
                let progress = server.start(packet, origin.clone());
                self.reply_when_ready(progress, packet, path, origin, hand_back);
                continue;
            }
            Limit::Queue.count(Some(origin.client.id), 1);
            let is_handed_back =
                hand_back.is_some_and(|hand_back| hand_back.shed(self, packet, path, &origin.view));
            history::record_shed(&origin.client, is_handed_back);
            if !is_handed_back {
                overload.count_discarded();
            }
        }
    }

    fn reply_when_ready(
        self: &Arc<Self>,
        progress: Progress,
        query: &[u8],
        path: Path,
        origin: Origin,
        hand_back: Option<&Arc<HandBack>>,
    ) {
        match (progress, hand_back) {
            (Progress::Ignored, _) => {}
            (Progress::Ready(reply), None) => self.queue_reply(reply, path),
            (Progress::Ready(reply), Some(hand_back)) => {
                hand_back.settle(self, query, path, reply, None);
            }
            (Progress::Pending(work), None) => {
                let listener = self.clone();
                tokio::spawn(async move { listener.queue_reply(work.await, path) });
            }
            (Progress::Pending(work), Some(hand_back)) => {
                let (hand_back, listener) = (hand_back.clone(), self.clone());
                tokio::spawn(hand_back.supervise(listener, query.into(), path, origin, work));
            }
        }
    }

    pub fn queue_reply(&self, reply: Reply, path: Path) {
        self.queue(path, |out| reply.write(out));
    }

    /// Sends the datagram that `write` appends, along with others that are ready.
    pub fn queue(&self, path: Path, write: impl FnOnce(&mut Vec<u8>)) {
        let mut outbox = self.outbox.lock();
        outbox.push(path, write);
        match outbox.len() {
            1 => self.outbox_filled.notify_one(),
            BATCH.. => self.flush(&mut outbox),
            _ => {}
        }
    }

    fn flush(&self, outbox: &mut Datagrams) {
        UNSENT.inc_by(outbox.send(&self.socket));
    }
}

fn now() -> Duration {
    Duration::from_nanos(crate::clock::now_ns())
}
