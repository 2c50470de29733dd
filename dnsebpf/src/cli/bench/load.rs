//! Sends a workload to one server over UDP, and times each look-up.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::schedule::Schedule;
use super::workload::{Lookup, Question, Workload};
use crate::wire::HEADER_LEN;

/// A look-up has at most two queries in flight, so this leaves half of the query IDs free.
pub const MAX_IN_FLIGHT: u32 = 16_384;
const NOERROR: u8 = 0;
const NXDOMAIN: u8 = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// Waking from sleep takes longer than a kernel hit, so the client polls for this long before a send.
const SPIN: Duration = Duration::from_micros(150);
/// Replies are read between bursts, so that catching up cannot overflow our own socket.
const BURST: usize = 16;

#[derive(Clone, Copy)]
pub enum Pace {
    /// This many look-ups are in flight, and each one that ends starts the next.
    ClosedLoop(u32),
    /// This many look-ups start each second. Each is timed from when it was due, however late it was sent.
    FixedRate(u32),
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub pace: Pace,
    pub duration: Duration,
    pub timeout: Duration,
}

pub struct Results {
    pub lookups: u64,
    pub queries: u64,
    /// Look-ups that were answered with an rcode other than NOERROR or NXDOMAIN.
    pub failed: u64,
    pub lost: u64,
    /// The time in nanoseconds of each look-up that neither failed nor was lost.
    pub latency: Histogram<u64>,
}

struct PendingLookup {
    due: Instant,
    steps: std::vec::IntoIter<Vec<Question>>,
    unanswered: Vec<(u16, Question)>,
    found_records: bool,
    failed: bool,
}

struct Client {
    socket: UdpSocket,
    timeout: Duration,
    /// The look-ups in flight, by serial number.
    pending: HashMap<u64, PendingLookup>,
    /// Serial numbers, oldest first. Those of finished look-ups are dropped when they reach the front.
    order: VecDeque<u64>,
    serial_of_id: HashMap<u16, u64>,
    last_id: u16,
    results: Results,
}

/// Decides when the next look-up starts.
enum Pacer {
    ClosedLoop { limit: usize },
    FixedRate(Schedule),
}

impl Pacer {
    fn new(pace: Pace, start: Instant) -> Self {
        match pace {
            Pace::ClosedLoop(limit) => Self::ClosedLoop {
                limit: limit as usize,
            },
            Pace::FixedRate(rate) => Self::FixedRate(Schedule::new(start, rate)),
        }
    }

    /// Returns `None` if no look-up is due before `end`, or if one in flight must finish first.
    fn next_due(&self, in_flight: usize, end: Instant) -> Option<Instant> {
        let due = match self {
            Self::ClosedLoop { limit } if in_flight >= *limit => return None,
            Self::ClosedLoop { .. } => Instant::now(),
            Self::FixedRate(schedule) => schedule.next_due(),
        };
        if due < end { Some(due) } else { None }
    }

    fn advance(&mut self) {
        if let Self::FixedRate(schedule) = self {
            schedule.advance();
        }
    }
}

/// Runs `plan` against `server`, and calls `progress` once a second with the time elapsed.
pub fn measure(
    server: SocketAddr,
    workload: &mut Workload,
    plan: Plan,
    mut progress: impl FnMut(Duration, &Results),
) -> io::Result<Results> {
    let mut client = Client::connect(server, plan.timeout)?;
    let start = Instant::now();
    let end = start + plan.duration;
    let mut pacer = Pacer::new(plan.pace, start);
    let mut next_progress = start + PROGRESS_INTERVAL;
    loop {
        let now = Instant::now();
        if now >= next_progress {
            progress(now - start, &client.results);
            next_progress = now + PROGRESS_INTERVAL;
        }
        let next_expiry = client.expire(now);
        for _ in 0..BURST {
            match pacer.next_due(client.pending.len(), end) {
                Some(due) if due <= Instant::now() => client.start(workload.next_lookup(), due),
                _ => break,
            }
            pacer.advance();
        }
        if client.receive() {
            continue;
        }
        let next_send = pacer
            .next_due(client.pending.len(), end)
            .map(|due| due - SPIN);
        if next_send.is_none() && client.pending.is_empty() {
            return Ok(client.results);
        }
        if next_expiry.is_none() && !client.pending.is_empty() {
            // A look-up has just started, and the next pass finds out when it expires.
            continue;
        }
        client.wait(
            [next_send, next_expiry]
                .into_iter()
                .flatten()
                .fold(next_progress, Instant::min),
        );
    }
}

impl Client {
    fn connect(server: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let socket = match server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        };
        socket.connect(server)?;
        socket.set_nonblocking(true)?;
        socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
        // By default a sleep may overrun by 50 µs. If this fails, the timing is only less exact.
        let _ = nix::sys::prctl::set_timerslack(1);
        let latency = Histogram::new(3).map_err(io::Error::other)?;
        Ok(Self {
            socket,
            timeout,
            pending: HashMap::new(),
            order: VecDeque::new(),
            serial_of_id: HashMap::new(),
            last_id: rand::random(),
            results: Results {
                lookups: 0,
                queries: 0,
                failed: 0,
                lost: 0,
                latency,
            },
        })
    }

    fn start(&mut self, steps: Lookup, due: Instant) {
        let serial = self.results.lookups;
        self.results.lookups += 1;
        if self.pending.len() >= MAX_IN_FLIGHT as usize {
            self.results.lost += 1;
            return;
        }
        self.order.push_back(serial);
        let lookup = PendingLookup {
            due,
            steps: steps.into_iter(),
            unanswered: Vec::new(),
            found_records: false,
            failed: false,
        };
        self.advance(serial, lookup);
    }

    /// Sends the look-up's next step, or counts it as finished.
    fn advance(&mut self, serial: u64, mut lookup: PendingLookup) {
        let elapsed = lookup.due.elapsed();
        if elapsed > self.timeout {
            self.results.lost += 1;
        } else if lookup.failed {
            self.results.failed += 1;
        } else if !lookup.found_records
            && let Some(step) = lookup.steps.next()
        {
            for question in step {
                lookup
                    .unanswered
                    .push((self.send(serial, &question), question));
            }
            self.pending.insert(serial, lookup);
        } else {
            // The histogram grows on demand, so recording cannot fail.
            let _ = self.results.latency.record(elapsed.as_nanos() as u64);
        }
    }

    fn send(&mut self, serial: u64, question: &[u8]) -> u16 {
        self.last_id = self.last_id.wrapping_add(1);
        while self.serial_of_id.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let [high, low] = self.last_id.to_be_bytes();
        let recursion_desired = 1;
        let header = [high, low, recursion_desired, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        // A query that cannot be sent times out, and so counts as lost.
        let _ = self.socket.send(&[&header, question].concat());
        self.serial_of_id.insert(self.last_id, serial);
        self.results.queries += 1;
        self.last_id
    }

    /// Reads what has arrived, and tells whether there was anything.
    fn receive(&mut self) -> bool {
        // Only the header and the question are looked at.
        let mut reply = [0; 512];
        let mut any = false;
        for _ in 0..4 * BURST {
            match self.socket.recv(&mut reply) {
                Ok(length) => self.accept(&reply[..length]).unwrap_or_default(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // An ICMP error does not say which query it is about.
                Err(_) => {}
            }
            any = true;
            if self.pending.is_empty() {
                break;
            }
        }
        any
    }

    /// Records a reply to a question in flight. Returns `None` for any other datagram.
    fn accept(&mut self, reply: &[u8]) -> Option<()> {
        let (header, rest) = reply.split_first_chunk::<HEADER_LEN>()?;
        let id = u16::from_be_bytes([header[0], header[1]]);
        let (is_reply, truncated) = (header[2] & 0x80 != 0, header[2] & 0x02 != 0);
        let failed = !matches!(header[3] & 0x0f, NOERROR | NXDOMAIN);
        if !is_reply {
            return None;
        }
        let serial = *self.serial_of_id.get(&id)?;
        let lookup = self.pending.get_mut(&serial)?;
        let position = lookup.unanswered.iter().position(|(asked_id, question)| {
            let echoed = rest.get(..question.len());
            // Servers may leave the question out of an error.
            *asked_id == id && echoed.map_or(failed, |echo| echo.eq_ignore_ascii_case(question))
        })?;
        self.serial_of_id.remove(&id);
        lookup.unanswered.swap_remove(position);
        lookup.failed |= failed;
        lookup.found_records |= truncated || header[6..8] != [0, 0];
        if lookup.unanswered.is_empty() {
            let lookup = self.pending.remove(&serial)?;
            self.advance(serial, lookup);
        }
        Some(())
    }

    /// Counts overdue look-ups as lost, and tells when the next one will be overdue.
    fn expire(&mut self, now: Instant) -> Option<Instant> {
        while let Some(serial) = self.order.front() {
            if let Some(lookup) = self.pending.get(serial) {
                let deadline = lookup.due + self.timeout;
                if deadline > now {
                    return Some(deadline);
                }
                for (id, _) in &lookup.unanswered {
                    self.serial_of_id.remove(id);
                }
                self.pending.remove(serial);
                self.results.lost += 1;
            }
            self.order.pop_front();
        }
        None
    }

    fn wait(&self, until: Instant) {
        let left = until.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            let mut sockets = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
            // An interrupted wait only makes the next pass of the loop come early.
            let _ = ppoll(&mut sockets, Some(left.into()), None);
        }
    }
}
