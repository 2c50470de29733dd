//! The sockets and threads behind a mock.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;

use super::request::{Action, Request};
use crate::client::Transport;
use crate::framing::{MAX_MESSAGE_LEN, framed, read_frame};
use crate::message::encode;
use crate::namespace::Namespace;

const MAX_RECORDED: usize = 100_000;
const TIMER_IDLE: Duration = Duration::from_millis(50);

type Script = Arc<dyn Fn(&Request) -> Action + Send + Sync>;
type Delayed = (Instant, Peer, Action);

pub(super) struct Server {
    pub state: Arc<State>,
    sockets: Vec<(Arc<UdpSocket>, Arc<TcpListener>)>,
    threads: Vec<JoinHandle<()>>,
}

pub(super) struct State {
    pub total: AtomicUsize,
    pub connections: AtomicUsize,
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    streams: Mutex<Vec<Weak<Mutex<TcpStream>>>>,
    delayed: Sender<Delayed>,
    stopped: AtomicBool,
}

#[derive(Clone)]
enum Peer {
    Udp {
        socket: Arc<UdpSocket>,
        address: SocketAddr,
        size_limit: usize,
    },
    Tcp(Arc<Mutex<TcpStream>>),
}

impl Server {
    pub fn start(namespace: &Namespace, addresses: &[SocketAddr]) -> Self {
        let (delayed, timer_queue) = mpsc::channel();
        let mut server = Self {
            state: Arc::new(State {
                total: AtomicUsize::new(0),
                connections: AtomicUsize::new(0),
                script: Mutex::new(Arc::new(|request| request.default_reply().into())),
                requests: Mutex::default(),
                streams: Mutex::default(),
                delayed,
                stopped: AtomicBool::new(false),
            }),
            sockets: Vec::new(),
            threads: Vec::new(),
        };
        server.spawn(move |state| state.run_timer(&timer_queue));
        for address in addresses {
            let (udp, tcp) = namespace
                .run(|| {
                    std::io::Result::Ok((UdpSocket::bind(address)?, TcpListener::bind(address)?))
                })
                .unwrap_or_else(|error| panic!("bind a mock to {address}: {error}"));
            setsockopt(&udp, sockopt::RcvBufForce, &(16 << 20)).expect("enlarge the buffer");
            let (udp, tcp) = (Arc::new(udp), Arc::new(tcp));
            server.sockets.push((Arc::clone(&udp), Arc::clone(&tcp)));
            server.spawn(move |state| state.serve_udp(&udp));
            server.spawn(move |state| state.accept(&tcp));
        }
        server
    }

    fn spawn(&mut self, work: impl FnOnce(&Arc<State>) + Send + 'static) {
        let state = Arc::clone(&self.state);
        self.threads.push(thread::spawn(move || work(&state)));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        // Linux wakes a blocked reader on shutdown, even of an unconnected socket.
        for (udp, tcp) in &self.sockets {
            let _ = SockRef::from(&**udp).shutdown(Shutdown::Read);
            let _ = SockRef::from(&**tcp).shutdown(Shutdown::Read);
        }
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        for stream in lock(&self.state.streams).iter().filter_map(Weak::upgrade) {
            let _ = lock(&stream).shutdown(Shutdown::Both);
        }
    }
}

impl State {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        lock(&self.script)
    }

    pub fn requests(&self) -> MutexGuard<'_, Vec<Request>> {
        lock(&self.requests)
    }

    fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::SeqCst)
    }

    fn serve_udp(&self, socket: &Arc<UdpSocket>) {
        let mut buffer = vec![0; MAX_MESSAGE_LEN];
        while self.is_running() {
            if let Ok((length, address)) = socket.recv_from(&mut buffer)
                && let Some(request) = Request::parse(&buffer[..length], Transport::Udp, address)
            {
                let peer = Peer::Udp {
                    socket: Arc::clone(socket),
                    address,
                    size_limit: request.message.max_payload().into(),
                };
                self.handle(&peer, &request);
            }
        }
    }

    fn accept(self: &Arc<Self>, listener: &TcpListener) {
        while self.is_running() {
            let Ok((mut reader, source)) = listener.accept() else {
                continue;
            };
            self.connections.fetch_add(1, Ordering::SeqCst);
            let _ = reader.set_nodelay(true);
            let writer = Arc::new(Mutex::new(reader.try_clone().expect("share the stream")));
            lock(&self.streams).push(Arc::downgrade(&writer));
            let state = Arc::clone(self);
            thread::spawn(move || {
                let peer = Peer::Tcp(writer);
                let mut buffer = vec![0; MAX_MESSAGE_LEN];
                while let Ok(bytes) = read_frame(&mut reader, &mut buffer)
                    && let Some(request) = Request::parse(bytes, Transport::Tcp, source)
                {
                    state.handle(&peer, &request);
                }
            });
        }
    }

    fn handle(&self, peer: &Peer, request: &Request) {
        let script = Arc::clone(&self.script());
        if self.total.fetch_add(1, Ordering::SeqCst) < MAX_RECORDED {
            self.requests().push(request.clone());
        }
        self.perform(peer, script(request));
    }

    fn perform(&self, peer: &Peer, action: Action) {
        match (action, peer) {
            (Action::Reply(reply), _) => {
                let mut bytes = encode(&reply);
                if matches!(peer, Peer::Udp { size_limit, .. } if bytes.len() > *size_limit) {
                    bytes = encode(&reply.truncate());
                }
                self.perform(peer, Action::Raw(bytes));
            }
            (
                Action::Raw(bytes),
                Peer::Udp {
                    socket, address, ..
                },
            ) => {
                let _ = socket.send_to(&bytes, address);
            }
            (Action::Raw(bytes), Peer::Tcp(stream)) => {
                let _ = lock(stream).write_all(&framed(&bytes));
            }
            (Action::Close, Peer::Tcp(stream)) => {
                let _ = lock(stream).shutdown(Shutdown::Both);
            }
            (Action::Close | Action::Silence, _) => {}
            (Action::After(delay, action), _) => {
                let _ = self
                    .delayed
                    .send((Instant::now() + delay, peer.clone(), *action));
            }
            (Action::All(actions), _) => {
                for action in actions {
                    self.perform(peer, action);
                }
            }
        }
    }

    fn run_timer(&self, queue: &Receiver<Delayed>) {
        let mut pending = BTreeMap::<(Instant, u64), (Peer, Action)>::new();
        let mut sequence = 0;
        while self.is_running() {
            let next = pending.keys().next().map_or(TIMER_IDLE, |(due, _)| {
                due.saturating_duration_since(Instant::now())
            });
            if let Ok((due, peer, action)) = queue.recv_timeout(next.min(TIMER_IDLE)) {
                sequence += 1;
                pending.insert((due, sequence), (peer, action));
            }
            while let Some(entry) = pending.first_entry()
                && entry.key().0 <= Instant::now()
            {
                let (peer, action) = entry.remove();
                self.perform(&peer, action);
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under this lock")
}
