//! The benchmark's load generator. Only replies that carry the right answer are counted.

use std::io::{self, BufReader, Write};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dnsebpf_tests::{Namespace, enlarge_receive_buffer, read_frame, write_frame};
use hdrhistogram::Histogram;

use super::batch::{Batch, CAPACITY, MAX_MESSAGE};
use super::cpu::MachineTime;
use super::names::{Template, id_of};
use super::schedule::Schedule;

const TIMEOUT: Duration = Duration::from_millis(500);
const PIPELINE: usize = 32;
const NAP: Duration = Duration::from_micros(250);

/// Which names to ask for.
pub enum Names {
    /// The names numbered `0..count`, again and again in a scattered order.
    Cached { count: u32 },
    /// A new name for every query.
    New,
}

pub struct Generator {
    sockets: Vec<UdpSocket>,
    template: Template,
    names: Names,
    /// This is false for the program that measures the limit, which only echoes the question.
    pub expects_answers: bool,
    /// Whether a load at a fixed rate spins between queries. Its latencies are exact only if so.
    pub spins: bool,
    sent: u32,
    /// For each ID in flight, the number of the name that was asked for and the time of sending.
    waiting: Vec<Option<(u32, Instant)>>,
}

pub struct Outcome {
    pub answered: u64,
    /// How many queries were lost or answered wrongly.
    pub failed: u64,
    latencies: Histogram<u64>,
    elapsed: Duration,
    machine_time: Duration,
}

impl Generator {
    /// The load is sent from each of `clients` in turn.
    pub fn new(clients: &[&Namespace], server: IpAddr, zone: &str, names: Names) -> Result<Self> {
        let open = |client: &&Namespace| {
            let socket = client.udp_socket(server)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            enlarge_receive_buffer(&socket);
            Ok(socket)
        };
        Ok(Self {
            sockets: clients.iter().map(open).collect::<Result<_>>()?,
            template: Template::new(zone),
            names,
            expects_answers: true,
            spins: true,
            sent: 0,
            waiting: vec![None; 1 << 16],
        })
    }

    /// Asks for every cached name twice.
    pub fn warm(mut self) -> Result<Self> {
        if let Names::Cached { count } = self.names {
            self.measure(|this, outcome| {
                this.keep_in_flight(16, outcome, |this| this.sent < 2 * count)
            })?;
        }
        Ok(self)
    }

    /// Sends `count` queries as fast as they are answered.
    pub fn ask(&mut self, count: u32) -> Result<Outcome> {
        let end = self.sent + count;
        self.measure(|this, outcome| this.keep_in_flight(CAPACITY, outcome, |this| this.sent < end))
    }

    /// Keeps `window` queries in flight.
    pub fn closed_loop(&mut self, window: usize, duration: Duration) -> Result<Outcome> {
        let end = Instant::now() + duration;
        self.measure(|this, outcome| this.keep_in_flight(window, outcome, |_| Instant::now() < end))
    }

    /// Sends on schedule whatever comes back, so that a stalled server cannot slow the load.
    /// A lost query counts with the timeout as its latency.
    pub fn fixed_rate(&mut self, rate: u32, duration: Duration) -> Result<Outcome> {
        self.measure(|this, outcome| {
            let socket = this.sockets[0].try_clone()?;
            socket.set_nonblocking(true)?;
            let mut message = [0; MAX_MESSAGE];
            let start = Instant::now();
            let (mut schedule, end) = (Schedule::new(start, rate), start + duration);
            let mut in_flight = 0;
            while schedule.next_due() < end || (in_flight > 0 && Instant::now() < end + TIMEOUT) {
                let (due, now) = (schedule.next_due(), Instant::now());
                if due <= now && due < end {
                    let length = this.next_query(now, &mut message);
                    socket.send(&message[..length])?;
                    schedule.advance();
                    in_flight += 1;
                }
                if let Ok(length) = socket.recv(&mut message) {
                    in_flight -= this.check(&message[..length], Instant::now(), outcome);
                } else if !this.spins && (due > now || due >= end) {
                    thread::sleep(NAP);
                }
            }
            outcome.failed += in_flight as u64;
            outcome
                .latencies
                .record_n(TIMEOUT.as_nanos() as u64, in_flight as u64)?;
            Ok(socket.set_nonblocking(false)?)
        })
    }

    /// Sends on schedule, in batches, and reads no reply. Fails if it cannot keep the rate.
    pub fn flood(&mut self, rate: u32, duration: Duration) -> Result<()> {
        let (socket, mut batch) = (self.sockets[0].try_clone()?, Batch::new());
        let start = Instant::now();
        let mut schedule = Schedule::new(start, rate);
        while schedule.next_due() < start + duration {
            let (now, mut count) = (Instant::now(), 0);
            while count < CAPACITY && schedule.next_due() <= now {
                schedule.advance();
                count += 1;
            }
            batch.send(&socket, count, |buffer| self.next_query(now, buffer));
            if count < CAPACITY {
                thread::sleep(NAP);
            }
        }
        let taken = start.elapsed();
        ensure!(
            taken < duration.mul_f64(1.1),
            "the flood fell behind {rate} queries a second: it took {taken:.1?}, not {duration:?}"
        );
        Ok(())
    }

    /// Pipelines queries on one connection, and opens another whenever the server closes it.
    pub fn over_tcp(&mut self, client: &Namespace, duration: Duration) -> Result<Outcome> {
        let (server, end) = (self.sockets[0].peer_addr()?, Instant::now() + duration);
        client.run(|| {
            self.measure(|this, outcome| {
                while Instant::now() < end {
                    let _closed = this.pipeline(
                        &TcpStream::connect_timeout(&server, 4 * TIMEOUT)?,
                        end,
                        outcome,
                    );
                }
                Ok(())
            })
        })
    }

    fn pipeline(
        &mut self,
        mut stream: &TcpStream,
        end: Instant,
        outcome: &mut Outcome,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut reader = BufReader::new(stream);
        let (mut message, mut queries) = ([0; MAX_MESSAGE], Vec::new());
        while Instant::now() < end {
            let now = Instant::now();
            queries.clear();
            for _ in 0..PIPELINE {
                let length = self.next_query(now, &mut message);
                write_frame(&mut queries, &message[..length])?;
            }
            stream.write_all(&queries)?;
            for answered in 0..PIPELINE {
                if reader.buffer().is_empty() {
                    // A delayed ACK would stall a server that leaves Nagle's algorithm on.
                    std::os::linux::net::TcpStreamExt::set_quickack(stream, true)?;
                }
                // A server may close the connection, but must not leave queries waiting on it.
                let reply = read_frame(&mut reader, &mut message).inspect_err(|error| {
                    if error.kind() == io::ErrorKind::WouldBlock {
                        outcome.failed += (PIPELINE - answered) as u64;
                    }
                })?;
                self.check(reply, Instant::now(), outcome);
            }
        }
        Ok(())
    }

    fn keep_in_flight(
        &mut self,
        window: usize,
        outcome: &mut Outcome,
        keep_sending: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let sockets = std::mem::take(&mut self.sockets);
        let mut batch = Batch::new();
        let (mut turn, mut in_flight) = (0, 0);
        loop {
            let sending = keep_sending(self);
            if !sending && in_flight == 0 {
                break;
            }
            if in_flight == 0 {
                turn = (turn + 1) % sockets.len();
            }
            if sending {
                let now = Instant::now();
                batch.send(&sockets[turn], window - in_flight, |buffer| {
                    self.next_query(now, buffer)
                });
                in_flight = window;
            }
            let count = batch.receive(&sockets[turn], window.min(CAPACITY));
            let now = Instant::now();
            for index in 0..count {
                in_flight -= self
                    .check(batch.received(index), now, outcome)
                    .min(in_flight);
            }
            if count == 0 {
                outcome.failed += std::mem::take(&mut in_flight) as u64;
                self.waiting.fill(None);
            }
        }
        self.sockets = sockets;
        Ok(())
    }

    fn next_query(&mut self, now: Instant, buffer: &mut [u8; MAX_MESSAGE]) -> usize {
        const PRIME: u64 = 7_368_787;
        let number = match self.names {
            Names::Cached { count } => (u64::from(self.sent) * PRIME % u64::from(count)) as u32,
            Names::New => self.sent,
        };
        let id = self.sent as u16;
        self.sent += 1;
        self.waiting[usize::from(id)] = Some((number, now));
        self.template.write(number, id, buffer)
    }

    /// Counts `reply` as right or wrong and returns 1, or returns 0 if it is late or repeated.
    fn check(&mut self, reply: &[u8], now: Instant, outcome: &mut Outcome) -> usize {
        let Some((number, sent)) = id_of(reply).and_then(|id| self.waiting[usize::from(id)].take())
        else {
            return 0;
        };
        let is_right = if self.expects_answers {
            Template::is_answer
        } else {
            Template::is_reply
        };
        if is_right(&self.template, number, reply) {
            outcome.answered += 1;
            outcome
                .latencies
                .saturating_record((now - sent).as_nanos() as u64);
        } else {
            outcome.failed += 1;
        }
        1
    }

    fn measure(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Outcome) -> Result<()>,
    ) -> Result<Outcome> {
        let mut outcome = Outcome {
            answered: 0,
            failed: 0,
            latencies: Histogram::new_with_max(10_000_000_000, 3)?,
            elapsed: Duration::ZERO,
            machine_time: Duration::ZERO,
        };
        self.waiting.fill(None);
        let (machine, start) = (MachineTime::start()?, Instant::now());
        work(self, &mut outcome)?;
        (outcome.elapsed, outcome.machine_time) = (start.elapsed(), machine.spent()?);
        let server = self.sockets[0].peer_addr()?;
        let (answered, failed) = (outcome.answered, outcome.failed);
        ensure!(
            answered > 0,
            "{server} gave no right answer to {failed} queries"
        );
        if failed > 0 {
            eprintln!("  {server}: {failed} lost or wrong, {answered} right");
        }
        Ok(outcome)
    }
}

impl Outcome {
    /// The latency at `quantile`, in microseconds.
    pub fn latency(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1e3
    }

    pub fn per_second(&self) -> f64 {
        self.answered as f64 / self.elapsed.as_secs_f64()
    }

    /// The processor time of the whole machine for each answered query, in microseconds.
    pub fn cpu_per_query(&self) -> f64 {
        self.machine_time.as_secs_f64() * 1e6 / self.answered as f64
    }
}
