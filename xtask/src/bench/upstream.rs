//! An upstream that costs far less than any forwarder in front of it.

use std::io::{self, BufReader, BufWriter, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;

use anyhow::Result;
use dnsebpf_tests::{
    Endpoint, Namespace, UPSTREAM, enlarge_receive_buffer, read_frame, write_frame,
};

use super::batch::{Batch, CAPACITY, MAX_MESSAGE};
use super::names::{HEADER, kind, number_in};

const A: u8 = 1;
const SOA: u8 = 6;
const AAAA: u8 = 28;
const NXDOMAIN: u8 = 3;
const OPT: [u8; 11] = [0, 0, 41, 0x04, 0xd0, 0, 0, 0, 0, 0, 0];

/// Serves at [`UPSTREAM`] until the process ends.
pub fn start(namespace: &Namespace) -> Result<()> {
    let address = UPSTREAM.socket_addr();
    let socket = namespace.run(|| UdpSocket::bind(address))?;
    let listener = namespace.run(|| TcpListener::bind(address))?;
    enlarge_receive_buffer(&socket);
    thread::spawn(move || {
        let mut batch = Batch::for_server();
        loop {
            let count = batch.receive(&socket, CAPACITY);
            batch.send(&socket, count, |message| answer(message).unwrap_or(0));
        }
    });
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve_stream(&stream));
        }
    });
    Ok(())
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

/// Turns a query into its reply, and returns the length.
fn answer(message: &mut [u8; MAX_MESSAGE]) -> Option<usize> {
    let name_end = HEADER
        + message[HEADER..HEADER + 256]
            .iter()
            .position(|&byte| byte == 0)?;
    let (kind, number, record_type) = (
        message[HEADER + 1],
        number_in(message),
        message[name_end + 2],
    );
    let ttl: u32 = if kind == kind::STEADY {
        3600
    } else {
        5 + number % 26
    };
    let exists = kind != kind::EXTERNAL || !message[..name_end].ends_with(b"\x07cluster\x05local");
    let has_opt = message[11] != 0;

    let mut padded = [0; 22];
    let (record_type, data) = match record_type {
        A if exists => (A, &number.to_be_bytes()[..]),
        AAAA if exists && kind == kind::EXTERNAL => (AAAA, &padded[..16]),
        _ => {
            padded[18..].copy_from_slice(&ttl.to_be_bytes());
            (SOA, &padded[..])
        }
    };
    let is_denial = record_type == SOA;
    let flags = [
        0x80 | message[2] & 1,
        0x80 | if exists { 0 } else { NXDOMAIN },
    ];
    let counts = [
        0,
        1,
        0,
        (!is_denial).into(),
        0,
        is_denial.into(),
        0,
        has_opt.into(),
    ];
    message[2..4].copy_from_slice(&flags);
    message[4..HEADER].copy_from_slice(&counts);

    let owner: &[u8] = if is_denial {
        &[0]
    } else {
        &[0xc0, HEADER as u8]
    };
    let opt: &[u8] = if has_opt { &OPT } else { &[] };
    let mut rest = &mut message[name_end + 5..];
    for part in [
        owner,
        &[0, record_type, 0, 1],
        &ttl.to_be_bytes(),
        &[0, data.len() as u8],
        data,
        opt,
    ] {
        rest.write_all(part).ok()?;
    }
    Some(MAX_MESSAGE - rest.len())
}
