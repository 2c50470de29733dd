//! Sends a workload to one server over UDP, and times each look-up.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::workload::{Lookup, Question, Workload};

/// With two questions to a step, half of the query IDs stay free.
pub const MAX_IN_FLIGHT: u32 = 16_384;
const HEADER_BYTES: usize = 12;
const NOERROR: u8 = 0;
const NXDOMAIN: u8 = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// Waking from sleep takes longer than a kernel hit, so the last stretch before a send is spun.
const SPIN: Duration = Duration::from_micros(150);
/// Replies are read between bursts, so that catching up cannot overflow our own socket.
const BURST: usize = 16;

#[derive(Clone, Copy)]
pub enum Pace {
    /// This many look-ups are in flight, and each one that ends starts the next.
    ClosedLoop(u32),
    /// Look-ups a second. Each is timed from when it was due, however late it was sent.
    FixedRate(u32),
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub pace: Pace,
    pub duration: Duration,
    pub timeout: Duration,
}

pub struct Tally {
    pub lookups: u64,
    pub queries: u64,
    /// Answered with an rcode other than NOERROR or NXDOMAIN.
    pub failed: u64,
    pub lost: u64,
    /// Nanoseconds, for each look-up that neither failed nor was lost.
    pub latency: Histogram<u64>,
}

struct Flight {
    due: Instant,
    steps: std::vec::IntoIter<Vec<Question>>,
    unanswered: Vec<(u16, Question)>,
    found_records: bool,
    failed: bool,
}

struct Client {
    socket: UdpSocket,
    timeout: Duration,
    /// By serial number.
    flights: HashMap<u64, Flight>,
    /// Serial numbers, oldest first. Those of ended flights are skipped when they reach the front.
    order: VecDeque<u64>,
    serial_of_id: HashMap<u16, u64>,
    last_id: u16,
    tally: Tally,
}

/// Calls `progress` once a second with the time elapsed.
pub fn measure(
    server: SocketAddr,
    workload: &mut Workload,
    plan: Plan,
    mut progress: impl FnMut(Duration, &Tally),
) -> io::Result<Tally> {
    let mut client = Client::connect(server, plan.timeout)?;
    let start = Instant::now();
    let end = start + plan.duration;
    let mut next_progress = start + PROGRESS_INTERVAL;
    loop {
        let now = Instant::now();
        if now >= next_progress {
            progress(now - start, &client.tally);
            next_progress = now + PROGRESS_INTERVAL;
        }
        let next_expiry = client.expire(now);
        let next_due = |client: &Client| {
            let due = match plan.pace {
                Pace::ClosedLoop(limit) if client.flights.len() >= limit as usize => return None,
                Pace::ClosedLoop(_) => Instant::now(),
                Pace::FixedRate(rate) => start + Duration::from_secs(client.tally.lookups) / rate,
            };
            (due < end).then_some(due)
        };
        for _ in 0..BURST {
            match next_due(&client) {
                Some(due) if due <= Instant::now() => client.start(workload.next_lookup(), due),
                _ => break,
            }
        }
        if client.receive() {
            continue;
        }
        let next_send = next_due(&client).map(|due| due - SPIN);
        if next_send.is_none() && client.flights.is_empty() {
            return Ok(client.tally);
        }
        // A flight that began in this turn has no known expiry yet: go round again.
        let expiry = next_expiry.or((!client.flights.is_empty()).then_some(now));
        client.wait(
            [next_send, expiry]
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
        // Best effort: by default a sleep may overrun by 50 µs.
        let _ = nix::sys::prctl::set_timerslack(1);
        let latency = Histogram::new(3).map_err(io::Error::other)?;
        Ok(Self {
            socket,
            timeout,
            flights: HashMap::new(),
            order: VecDeque::new(),
            serial_of_id: HashMap::new(),
            last_id: rand::random(),
            tally: Tally {
                lookups: 0,
                queries: 0,
                failed: 0,
                lost: 0,
                latency,
            },
        })
    }

    fn start(&mut self, lookup: Lookup, due: Instant) {
        let serial = self.tally.lookups;
        self.tally.lookups += 1;
        if self.flights.len() >= MAX_IN_FLIGHT as usize {
            self.tally.lost += 1;
            return;
        }
        self.order.push_back(serial);
        let steps = lookup.into_iter();
        let flight = Flight {
            due,
            steps,
            unanswered: Vec::new(),
            found_records: false,
            failed: false,
        };
        self.advance(serial, flight);
    }

    /// Sends the flight's next step, or counts it as ended.
    fn advance(&mut self, serial: u64, mut flight: Flight) {
        let elapsed = flight.due.elapsed();
        if elapsed > self.timeout {
            self.tally.lost += 1;
        } else if flight.failed {
            self.tally.failed += 1;
        } else if let Some(step) = flight.steps.next().filter(|_| !flight.found_records) {
            for question in step {
                flight
                    .unanswered
                    .push((self.send(serial, &question), question));
            }
            self.flights.insert(serial, flight);
        } else {
            // The histogram grows on demand, so recording cannot fail.
            let _ = self.tally.latency.record(elapsed.as_nanos() as u64);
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
        self.tally.queries += 1;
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
            if self.flights.is_empty() {
                break;
            }
        }
        any
    }

    /// Gives `None` for anything but a reply to a question in flight.
    fn accept(&mut self, reply: &[u8]) -> Option<()> {
        let (header, rest) = reply.split_first_chunk::<HEADER_BYTES>()?;
        let id = u16::from_be_bytes([header[0], header[1]]);
        let (is_reply, truncated) = (header[2] & 0x80 != 0, header[2] & 0x02 != 0);
        let failed = !matches!(header[3] & 0x0f, NOERROR | NXDOMAIN);
        let serial = *self.serial_of_id.get(&id).filter(|_| is_reply)?;
        let flight = self.flights.get_mut(&serial)?;
        let position = flight.unanswered.iter().position(|(asked_id, question)| {
            let echoed = rest.get(..question.len());
            // Servers may leave the question out of an error.
            *asked_id == id && echoed.map_or(failed, |echo| echo.eq_ignore_ascii_case(question))
        })?;
        self.serial_of_id.remove(&id);
        flight.unanswered.swap_remove(position);
        flight.failed |= failed;
        flight.found_records |= truncated || header[6..8] != [0, 0];
        if flight.unanswered.is_empty() {
            let flight = self.flights.remove(&serial)?;
            self.advance(serial, flight);
        }
        Some(())
    }

    /// Counts overdue flights as lost, and tells when the next one will be overdue.
    fn expire(&mut self, now: Instant) -> Option<Instant> {
        while let Some(serial) = self.order.front() {
            if let Some(flight) = self.flights.get(serial) {
                let deadline = flight.due + self.timeout;
                if deadline > now {
                    return Some(deadline);
                }
                for (id, _) in &flight.unanswered {
                    self.serial_of_id.remove(id);
                }
                self.flights.remove(serial);
                self.tally.lost += 1;
            }
            self.order.pop_front();
        }
        None
    }

    fn wait(&self, until: Instant) {
        let left = until.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            let mut sockets = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
            // An interrupted wait only means an early turn of the loop.
            let _ = ppoll(&mut sockets, Some(left.into()), None);
        }
    }
}
