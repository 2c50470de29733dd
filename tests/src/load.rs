//! UDP queries at a fixed rate, with no retry, so that every loss shows.

use std::collections::HashMap;
use std::fmt;
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{setsockopt, sockopt};

use crate::addresses::Endpoint;
use crate::message::{addresses, encode, query};
use crate::mock::mock_address;
use crate::namespace::Namespace;
use crate::schedule::Schedule;
use crate::wait::wait_until;

const SOCKETS: usize = 32;
const MAX_DURATION: Duration = Duration::from_secs(300);
/// How long after the last query an unanswered one counts as lost.
const GRACE: Duration = Duration::from_secs(3);
/// After a stall of this thread, at most this much of the backlog is sent in a burst.
const MAX_BACKLOG: Duration = Duration::from_millis(20);

/// A load running in the background. It stops when dropped, or after five minutes.
pub struct Load {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<LoadReport>>,
}

#[derive(Default)]
struct Progress {
    sent: AtomicUsize,
    stop: AtomicBool,
}

#[derive(Default)]
pub struct LoadReport {
    pub sent: usize,
    /// NOERROR replies with the name's [`mock_address`].
    pub answered: usize,
    /// The code of every other reply.
    pub failed: Vec<ResponseCode>,
    /// When each query that got no reply was sent, in order.
    pub lost: Vec<Instant>,
    pub slowest: Duration,
    /// How long each answered query took.
    pub latencies: Vec<Duration>,
}

impl Load {
    /// Sends `rate` A queries a second; the name of query `n` is `name(n)`.
    pub fn start(
        from: &Namespace,
        server: impl Endpoint,
        rate: u32,
        name: impl Fn(usize) -> String + Send + 'static,
    ) -> Self {
        let server = server.socket_addr();
        let open = |_| {
            let socket = from.udp_socket(server).expect("open a socket");
            socket.set_nonblocking(true).expect("stop blocking");
            enlarge_receive_buffer(&socket);
            socket
        };
        let mut generator = Generator {
            sockets: (0..SOCKETS).map(open).collect(),
            waiting: HashMap::new(),
            report: LoadReport::default(),
        };
        let progress = Arc::new(Progress::default());
        let shared = Arc::clone(&progress);
        let thread = thread::spawn(move || {
            generator.send_until_stopped(&shared, rate, name);
            generator.finish()
        });
        Self {
            progress,
            thread: Some(thread),
        }
    }

    /// Waits until `count` more queries have been sent.
    pub fn wait_for_more(&self, count: usize) {
        let sent = || self.progress.sent.load(Ordering::Relaxed);
        let goal = sent() + count;
        wait_until("the load to send more", || sent() >= goal);
    }

    pub fn stop(&self) {
        self.progress.stop.store(true, Ordering::Relaxed);
    }

    /// Stops sending, and waits up to 3 s for the replies still due.
    pub fn finish(mut self) -> LoadReport {
        self.stop();
        let thread = self.thread.take().expect("finished only once");
        thread.join().expect("the load ran")
    }

    /// Stops all of `loads` at the same moment, and then finishes each one.
    pub fn finish_all<const N: usize>(loads: [Self; N]) -> [LoadReport; N] {
        loads.iter().for_each(Self::stop);
        loads.map(Self::finish)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop();
    }
}

impl LoadReport {
    #[track_caller]
    pub fn assert_all_answered(&self) {
        assert!(self.sent > 0 && self.answered == self.sent, "{self}");
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "sent {}, answered {}, lost {}, failed {} {:?}, slowest {:?}",
            self.sent,
            self.answered,
            self.lost.len(),
            self.failed.len(),
            &self.failed[..self.failed.len().min(3)],
            self.slowest
        )
    }
}

/// Makes room for the datagrams that arrive while the socket's reader is not running.
#[track_caller]
pub fn enlarge_receive_buffer(socket: &UdpSocket) {
    setsockopt(socket, sockopt::RcvBufForce, &(4 << 20)).expect("enlarge the buffer");
}

struct Generator {
    sockets: Vec<UdpSocket>,
    /// The send time and name of each unanswered query, by its socket and ID.
    waiting: HashMap<(usize, u16), (Instant, String)>,
    report: LoadReport,
}

impl Generator {
    fn send_until_stopped(
        &mut self,
        progress: &Progress,
        rate: u32,
        name: impl Fn(usize) -> String,
    ) {
        let start = Instant::now();
        let mut schedule = Schedule::new(start, rate);
        while !progress.stop.load(Ordering::Relaxed) && start.elapsed() < MAX_DURATION {
            let now = Instant::now();
            if schedule.next_due() + MAX_BACKLOG < now {
                schedule = Schedule::new(now - MAX_BACKLOG, rate);
            }
            while schedule.next_due() <= now {
                self.send(name(self.report.sent));
                schedule.advance();
            }
            progress.sent.store(self.report.sent, Ordering::Relaxed);
            self.receive();
        }
    }

    fn send(&mut self, name: String) {
        let (socket, id) = (
            self.report.sent % SOCKETS,
            (self.report.sent / SOCKETS) as u16,
        );
        let mut message = query(&name, RecordType::A);
        message.metadata.id = id;
        self.waiting.insert((socket, id), (Instant::now(), name));
        self.report.sent += 1;
        // A query that cannot be sent is never answered, and so counts as lost.
        let _ = self.sockets[socket].send(&encode(&message));
    }

    fn receive(&mut self) {
        let watch = |socket| PollFd::new(AsFd::as_fd(socket), PollFlags::POLLIN);
        let mut polled: Vec<_> = self.sockets.iter().map(watch).collect();
        let _ = poll(&mut polled, 1u8);
        let mut buffer = [0; 512];
        for index in (0..SOCKETS).filter(|&index| polled[index].any() == Some(true)) {
            while let Ok(length) = self.sockets[index].recv(&mut buffer) {
                if let Ok(reply) = Message::from_vec(&buffer[..length])
                    && let Some((sent, name)) = self.waiting.remove(&(index, reply.id))
                {
                    self.report.slowest = self.report.slowest.max(sent.elapsed());
                    match reply.response_code {
                        ResponseCode::NoError if addresses(&reply) == [mock_address(&name)] => {
                            self.report.answered += 1;
                            self.report.latencies.push(sent.elapsed());
                        }
                        code => self.report.failed.push(code),
                    }
                }
            }
        }
    }

    fn finish(mut self) -> LoadReport {
        let deadline = Instant::now() + GRACE;
        while !self.waiting.is_empty() && Instant::now() < deadline {
            self.receive();
        }
        self.report.lost = self.waiting.values().map(|(sent, _)| *sent).collect();
        self.report.lost.sort();
        self.report
    }
}
