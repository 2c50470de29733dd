//! `dnsebpf relay`: what a tool on another machine runs in the daemon's pod.
//!
//! It sends one request to the socket, and prints the lines that come back. The request is an
//! argument, so that the API server's audit log shows it.
//!
//! A container runtime leaves a process running when its client has gone. So the client sends
//! heartbeats on standard input, and the relay ends when that closes or falls silent. It answers
//! each with an empty line if the daemon is alive.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::{Result, bail};

use super::daemons::{HEARTBEAT, cannot_connect};
use crate::admin::socket_path;
use crate::config::Settings;

/// A client sends none while its own output is blocked, as by a pager.
const MISSED_HEARTBEATS: u32 = 12;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// One line of the admin socket's protocol
    request: String,
    /// The daemon's --run-dir
    #[arg(long, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
}

enum Event {
    Heartbeat,
    Done(Result<()>),
}

/// Every step that can block has its own thread, so that none of them keeps the process alive.
pub fn run(Args { request, run_dir }: Args) -> Result<ExitCode> {
    let socket = socket_path(&run_dir);
    let (sender, events) = mpsc::sync_channel(1);
    let (to_answer, heartbeats) = mpsc::sync_channel(1);
    let (from_input, checked) = (sender.clone(), socket.clone());
    thread::spawn(move || sender.send(Event::Done(copy_replies(&socket, &request))));
    thread::spawn(move || {
        while io::stdin().read_exact(&mut [0]).is_ok() {
            let _ = from_input.send(Event::Heartbeat);
        }
        from_input.send(Event::Done(Ok(())))
    });
    thread::spawn(move || {
        let mut answered = heartbeats.iter().filter(|()| is_alive(&checked));
        answered.try_for_each(|()| io::stdout().write_all(b"\n"))
    });
    loop {
        match events.recv_timeout(MISSED_HEARTBEATS * HEARTBEAT) {
            Ok(Event::Heartbeat) => drop(to_answer.try_send(())),
            Ok(Event::Done(result)) => return result.map(|()| ExitCode::SUCCESS),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                bail!("the relay heard nothing from this client for too long")
            }
        }
    }
}

fn copy_replies(socket: &Path, request: &str) -> Result<()> {
    let mut stream = UnixStream::connect(socket).map_err(|error| cannot_connect(socket, &error))?;
    // A daemon that refuses us still sends its reason.
    let _ = stream.write_all(format!("{request}\n").as_bytes());
    let (mut replies, mut line) = (BufReader::new(stream), Vec::new());
    while replies.read_until(b'\n', &mut line)? > 0 {
        // In one call, so that no heartbeat lands within it.
        io::stdout().write_all(&line)?;
        line.clear();
    }
    Ok(())
}

/// A daemon refuses an empty request at once, unless it is frozen.
fn is_alive(socket: &Path) -> bool {
    let refusal = UnixStream::connect(socket).and_then(|mut stream| {
        stream.set_read_timeout(Some(HEARTBEAT))?;
        let _ = stream.write_all(b"\n");
        stream.read_exact(&mut [0])
    });
    refusal.is_ok()
}
