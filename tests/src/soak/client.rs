//! A pod's queries. Each has a socket of its own and no retry, and its first reply counts.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use rand::SeedableRng;
use rand::rngs::StdRng;
use socket2::{Domain, Socket, Type};

use super::ledger::{Ledger, Record, Role};
use super::question::{Outcome, Question};
use crate::{CLUSTER_IPS, Endpoint, Pod, STEERED_IPS, Transport, encode, framed, read_frame};

/// Between one pod's queries.
const INTERVAL: Duration = Duration::from_millis(5);
/// As in glibc and musl.
const TIMEOUT: Duration = Duration::from_secs(5);
/// After a stall of this thread, at most this much of the backlog is sent in a burst.
const MAX_BACKLOG: Duration = Duration::from_millis(20);
const MAX_REPLY_LEN: usize = 1232;

/// Asks until `is_over`, and then waits for the replies that are due.
pub fn ask(pod: &Pod, role: Role, seed: u64, ledger: &Ledger, is_over: impl Fn() -> bool + Sync) {
    let mut client = Client {
        role,
        ledger,
        rng: StdRng::seed_from_u64(seed),
        waiting: Vec::new(),
        last_id_by_port: HashMap::new(),
    };
    pod.run(|| {
        let mut due = Instant::now();
        while !is_over() {
            due = due.max(Instant::now() - MAX_BACKLOG);
            while due <= Instant::now() {
                client.send();
                due += INTERVAL;
            }
            client.receive();
        }
        while !client.waiting.is_empty() {
            client.receive();
        }
    });
}

struct Client<'a> {
    role: Role,
    ledger: &'a Ledger,
    rng: StdRng,
    waiting: Vec<(Query, Channel)>,
    last_id_by_port: HashMap<u16, u16>,
}

struct Query {
    question: Question,
    episode: usize,
    sent: Instant,
}

enum Channel {
    Udp {
        socket: UdpSocket,
        /// A query that was handed back may get a second reply, after its port has been reused.
        earlier_id: Option<u16>,
    },
    Tcp {
        stream: TcpStream,
        is_sent: bool,
        received: Vec<u8>,
    },
}

impl Client<'_> {
    fn send(&mut self) {
        let servers: &[IpAddr] = match self.role {
            Role::Control => &CLUSTER_IPS,
            _ => &STEERED_IPS,
        };
        // A new pod is not hooked at once, and never while the daemon is away.
        let may_ask_hosts = matches!(self.role, Role::Routed | Role::Bridged);
        let query = Query {
            question: Question::draw(&mut self.rng, servers, may_ask_hosts),
            episode: self.ledger.episode(),
            sent: Instant::now(),
        };
        match self.open(&query.question) {
            Ok(channel) => self.waiting.push((query, channel)),
            Err(error) => self.record(query, Outcome::Failed(error.to_string())),
        }
    }

    fn open(&mut self, question: &Question) -> io::Result<Channel> {
        let server = question.server.socket_addr();
        let domain = Domain::for_address(server);
        if question.transport == Transport::Tcp {
            let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
            return match socket.connect(&server.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                _ => Ok(Channel::Tcp {
                    stream: socket.into(),
                    is_sent: false,
                    received: Vec::new(),
                }),
            };
        }
        // It is not connected, so that a reply from the wrong source shows.
        let socket = UdpSocket::from(Socket::new(domain, Type::DGRAM.nonblocking(), None)?);
        socket.send_to(&encode(&question.message), server)?;
        let (port, id) = (socket.local_addr()?.port(), question.message.id);
        let earlier_id = self.last_id_by_port.insert(port, id);
        Ok(Channel::Udp {
            socket,
            earlier_id: earlier_id.filter(|&earlier| earlier != id),
        })
    }

    fn receive(&mut self) {
        // Read before polling, so that a stall of this thread alone loses nothing.
        let now = Instant::now();
        let mut polled: Vec<_> = self.waiting.iter().map(|(_, it)| it.poll_fd()).collect();
        let _ = poll(&mut polled, INTERVAL.as_millis() as u8);
        let ready: Vec<_> = polled.iter().map(|fd| fd.any() == Some(true)).collect();
        for (index, is_ready) in ready.into_iter().enumerate().rev() {
            let (query, channel) = &mut self.waiting[index];
            let outcome = match is_ready.then(|| channel.advance(&query.question)) {
                Some(Ok(Some((reply, source)))) => query.question.judge(&reply, source, query.sent),
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                    Outcome::Failed(error.to_string())
                }
                None if now > query.sent + TIMEOUT => Outcome::Lost,
                _ => continue,
            };
            let (query, _) = self.waiting.swap_remove(index);
            self.record(query, outcome);
        }
    }

    fn record(&self, query: Query, outcome: Outcome) {
        self.ledger.record(Record {
            role: self.role,
            episode: query.episode,
            question: query.question.to_string(),
            transport: query.question.transport,
            sent: query.sent,
            took: query.sent.elapsed(),
            outcome,
        });
    }
}

impl Channel {
    fn poll_fd(&self) -> PollFd<'_> {
        match self {
            Self::Udp { socket, .. } => PollFd::new(socket.as_fd(), PollFlags::POLLIN),
            Self::Tcp {
                stream,
                is_sent: false,
                ..
            } => PollFd::new(stream.as_fd(), PollFlags::POLLOUT),
            Self::Tcp { stream, .. } => PollFd::new(stream.as_fd(), PollFlags::POLLIN),
        }
    }

    /// Takes the next step on a socket that is ready. Returns the reply and its source, once whole.
    fn advance(&mut self, question: &Question) -> io::Result<Option<(Vec<u8>, SocketAddr)>> {
        let mut buffer = [0; MAX_REPLY_LEN];
        match self {
            Self::Udp { socket, earlier_id } => {
                let (length, source) = socket.recv_from(&mut buffer)?;
                let reply = &buffer[..length];
                let is_late = earlier_id.is_some_and(|id| reply.starts_with(&id.to_be_bytes()));
                Ok((!is_late).then(|| (reply.to_vec(), source)))
            }
            Self::Tcp {
                stream, is_sent, ..
            } if !*is_sent => {
                stream.write_all(&framed(&encode(&question.message)))?;
                *is_sent = true;
                Ok(None)
            }
            Self::Tcp {
                stream, received, ..
            } => {
                match stream.read(&mut buffer)? {
                    0 => return Err(ErrorKind::UnexpectedEof.into()),
                    length => received.extend(&buffer[..length]),
                }
                let reply = read_frame(&mut received.as_slice(), &mut buffer).ok();
                Ok(reply.map(|reply| (reply.to_vec(), question.server.socket_addr())))
            }
        }
    }
}
