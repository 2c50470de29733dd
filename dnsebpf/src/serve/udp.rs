//! One UDP socket.

use std::io;

use std::sync::{Arc, LazyLock};

use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Notify;

use super::batch::{BATCH, Datagrams, Path};
use super::job::{Progress, Reply};
use super::overload::Overload;
use super::{Door, Server, despite_panics};
use crate::metrics::register;
use crate::resolve::{ClientId, Transport};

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
        // The kernel doubles what it is given. Going past the sysctl takes a capability.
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

    pub async fn serve(self: Arc<Self>, server: Arc<Server>, door: Door) {
        despite_panics(|| self.listen(&server, door)).await;
    }

    async fn listen(self: &Arc<Self>, server: &Server, door: Door) {
        let (mut inbox, mut overload) = (Datagrams::default(), Overload::new());
        loop {
            let mut has_more = false;
            tokio::select! {
                biased;
                Ok(()) = self.socket.readable() => {
                    has_more = self.receive(&mut inbox);
                    overload.assess(&self.socket, has_more);
                    self.take_queries(server, door, &inbox, &overload);
                }
                () = self.outbox_filled.notified() => {}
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
        let receive = || match inbox.receive(&self.socket)? {
            true => Ok(()),
            // A short batch emptied the queue, which saves the call that would say so.
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        let outcome = self.socket.try_io(Interest::READABLE, receive);
        !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn take_queries(
        self: &Arc<Self>,
        server: &Server,
        door: Door,
        inbox: &Datagrams,
        overload: &Overload,
    ) {
        let queries = inbox.iter().filter_map(|(packet, path)| {
            Some((
                packet,
                path,
                server.origin(door, path.peer, path.local, Transport::Udp)?,
            ))
        });
        let senders: Vec<ClientId> = match overload.is_shedding() {
            true => queries
                .clone()
                .map(|(_, _, origin)| origin.client.id)
                .collect(),
            false => Vec::new(),
        };
        for (packet, path, origin) in queries {
            if !overload.sheds(origin.client.id, &senders) {
                self.follow(server.start(packet, origin), path);
            }
        }
    }

    fn follow(self: &Arc<Self>, progress: Progress, path: Path) {
        match progress {
            Progress::Ignored => {}
            Progress::Ready(reply) => self.queue(reply, path),
            Progress::Pending(work) => {
                let listener = self.clone();
                tokio::spawn(async move {
                    listener.queue(work.await, path);
                    listener.outbox_filled.notify_one();
                });
            }
        }
    }

    fn queue(&self, reply: Reply, path: Path) {
        let mut outbox = self.outbox.lock();
        outbox.push(path, |out| reply.write(out));
        if outbox.len() >= BATCH {
            self.flush(&mut outbox);
        }
    }

    fn flush(&self, outbox: &mut Datagrams) {
        UNSENT.inc_by(outbox.send(&self.socket));
    }
}
