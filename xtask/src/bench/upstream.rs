//! An upstream that costs far less than any forwarder in front of it.

use std::io::{self, BufReader, BufWriter, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use dnsebpf_tests::{
    Endpoint, Namespace, UPSTREAM, enlarge_receive_buffer, read_frame, write_frame,
};
use nix::sys::prctl::set_timerslack;

use super::answers::answer;
use super::batch::{Batch, CAPACITY, MAX_MESSAGE};

/// It serves at [`UPSTREAM`] until the process ends.
#[derive(Default)]
pub struct Upstream {
    queries: Arc<AtomicU64>,
}

impl Upstream {
    /// Answers at once, over UDP and TCP.
    pub fn start(namespace: &Namespace) -> Result<Self> {
        let socket = bind(namespace)?;
        let listener = namespace.run(|| TcpListener::bind(UPSTREAM.socket_addr()))?;
        let upstream = Self::default();
        let queries = upstream.queries.clone();
        thread::spawn(move || {
            let mut batch = Batch::for_server();
            loop {
                let count = batch.receive(&socket, CAPACITY);
                queries.fetch_add(count as u64, Relaxed);
                batch.send(&socket, count, |message| answer(message).unwrap_or(0));
            }
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::spawn(move || serve_stream(&stream));
            }
        });
        Ok(upstream)
    }

    /// Answers each query `delay` after it arrives, over UDP alone.
    pub fn delayed(namespace: &Namespace, delay: Duration) -> Result<Self> {
        let socket = bind(namespace)?;
        let sender = socket.try_clone()?;
        let upstream = Self::default();
        let queries = upstream.queries.clone();
        // Replies fall due in the order of their queries, so none waits for another.
        let (hold, held) = mpsc::channel();
        thread::spawn(move || {
            let mut message = [0; MAX_MESSAGE];
            while let Ok((_, client)) = socket.recv_from(&mut message) {
                let due = Instant::now() + delay;
                queries.fetch_add(1, Relaxed);
                if let Some(length) = answer(&mut message) {
                    let reply = message[..length].to_vec();
                    hold.send((due, reply, client)).expect("the sender runs");
                }
            }
        });
        thread::spawn(move || {
            // The kernel may otherwise add 50 µs to each sleep.
            set_timerslack(1).expect("a thread may set its own slack");
            for (due, reply, client) in held {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _lost = sender.send_to(&reply, client);
            }
        });
        Ok(upstream)
    }

    /// How many queries have arrived over UDP.
    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}

fn bind(namespace: &Namespace) -> io::Result<UdpSocket> {
    let socket = namespace.run(|| UdpSocket::bind(UPSTREAM.socket_addr()))?;
    enlarge_receive_buffer(&socket);
    Ok(socket)
}

fn serve_stream(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = (BufReader::new(stream), BufWriter::new(stream));
    let mut message = [0; MAX_MESSAGE];
    loop {
        read_frame(&mut reader, &mut message)?;
        let length = answer(&mut message).ok_or(io::ErrorKind::InvalidData)?;
        write_frame(&mut writer, &message[..length])?;
        if reader.buffer().is_empty() {
            writer.flush()?;
        }
    }
}
