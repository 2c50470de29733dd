//! Enough of D-Bus to call a method and wait for its reply.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use socket2::{Domain, SockAddr, Socket, Type};

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE_LEN: usize = 64 << 10;
/// How many other messages may come ahead of a reply. We subscribe to none.
const MAX_SKIPPED: usize = 16;
const FIXED_HEADER_LEN: usize = 16;
const LITTLE_ENDIAN: u8 = b'l';
const METHOD_CALL: u8 = 1;
/// A call must not start a service that the operator has stopped.
const NO_AUTO_START: u8 = 2;
const VERSION: u8 = 1;

/// The codes of header fields.
mod field {
    pub const PATH: u8 = 1;
    pub const INTERFACE: u8 = 2;
    pub const MEMBER: u8 = 3;
    pub const ERROR_NAME: u8 = 4;
    pub const REPLY_SERIAL: u8 = 5;
    pub const DESTINATION: u8 = 6;
    pub const SIGNATURE: u8 = 8;
}

pub struct Method<'a> {
    pub destination: &'a str,
    pub path: &'a str,
    pub interface: &'a str,
    pub member: &'a str,
    /// The types of its arguments.
    pub signature: &'a str,
}

pub struct Connection {
    stream: UnixStream,
    serial: u32,
}

impl Connection {
    pub fn open(path: &Path) -> Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        // This one also bounds `connect`.
        socket.set_write_timeout(Some(TIMEOUT))?;
        let connected = socket.connect(&SockAddr::unix(path)?);
        connected.with_context(|| format!("cannot connect to {}", path.display()))?;
        let mut connection = Self {
            stream: socket.into(),
            serial: 0,
        };
        connection.authenticate()?;
        let hello = Method {
            destination: "org.freedesktop.DBus",
            path: "/org/freedesktop/DBus",
            interface: "org.freedesktop.DBus",
            member: "Hello",
            signature: "",
        };
        connection.call(&hello, Encoder::default())?;
        Ok(connection)
    }

    /// With no identity given, the bus takes the socket's.
    fn authenticate(&mut self) -> Result<()> {
        self.stream.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\n")?;
        let (_challenge, verdict) = (self.read_line()?, self.read_line()?);
        ensure!(verdict.starts_with("OK "), "D-Bus says {verdict}");
        Ok(self.stream.write_all(b"BEGIN\r\n")?)
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        while !line.ends_with(b"\r\n") && line.len() < MAX_MESSAGE_LEN {
            line.extend(self.read(1)?);
        }
        Ok(String::from_utf8_lossy(&line).trim_end().to_owned())
    }

    fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read = self.stream.read_exact(&mut bytes);
        read.context("no reply came over D-Bus")?;
        Ok(bytes)
    }

    /// Returns the body of the reply. After an error the connection must not be used again.
    pub fn call(&mut self, method: &Method, arguments: Encoder) -> Result<Vec<u8>> {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let call = encode_call(method, self.serial, &arguments.0);
        self.stream.write_all(&call)?;
        for _ in 0..MAX_SKIPPED {
            let mut bytes = self.read(FIXED_HEADER_LEN)?;
            let len = message_len(&bytes).context("a D-Bus message has a bad header")?;
            bytes.extend(self.read(len - FIXED_HEADER_LEN)?);
            let message = Message::decode(&bytes).context("a D-Bus message is malformed")?;
            if message.reply_serial != Some(self.serial) {
                continue;
            }
            if let Some(name) = message.error_name {
                let text = Decoder::new(message.body).string().unwrap_or(name);
                bail!("{} failed: {}", method.member, text.trim_end_matches('.'));
            }
            return Ok(message.body.to_vec());
        }
        bail!("{} got no reply", method.member)
    }
}

fn encode_call(method: &Method, serial: u32, body: &[u8]) -> Vec<u8> {
    let strings = [
        (field::PATH, "o", method.path),
        (field::INTERFACE, "s", method.interface),
        (field::MEMBER, "s", method.member),
        (field::DESTINATION, "s", method.destination),
    ];
    let mut message = Encoder(vec![LITTLE_ENDIAN, METHOD_CALL, NO_AUTO_START, VERSION]);
    message.number(body.len() as u32).number(serial);
    message.structs(|fields| {
        for (code, kind, value) in strings {
            fields.start_struct().byte(code);
            fields.signature(kind).string(value);
        }
        fields.start_struct().byte(field::SIGNATURE);
        fields.signature("g").signature(method.signature);
    });
    message.align(8);
    [&message.0, body].concat()
}

/// The length of a whole message, given its fixed header.
fn message_len(header: &[u8]) -> Option<usize> {
    let number = |at| Decoder { bytes: header, at }.number().map(u64::from);
    let (body, fields) = (number(4)?, number(12)?);
    let len = usize::try_from(FIXED_HEADER_LEN as u64 + fields.next_multiple_of(8) + body).ok()?;
    (header[0] == LITTLE_ENDIAN && len <= MAX_MESSAGE_LEN).then_some(len)
}

#[derive(Default)]
struct Message<'a> {
    reply_serial: Option<u32>,
    error_name: Option<&'a str>,
    body: &'a [u8],
}

impl<'a> Message<'a> {
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Decoder { bytes, at: 12 };
        let end = FIXED_HEADER_LEN.checked_add(fields.number()? as usize)?;
        let mut message = Self {
            body: bytes.get(end.checked_next_multiple_of(8)?..)?,
            ..Self::default()
        };
        while fields.at < end {
            fields.at = fields.at.next_multiple_of(8);
            match (fields.take(1)?[0], fields.signature()?) {
                (field::REPLY_SERIAL, "u") => message.reply_serial = Some(fields.number()?),
                (field::ERROR_NAME, "s") => message.error_name = Some(fields.string()?),
                (_, "u") => _ = fields.number()?,
                (_, "s" | "o") => _ = fields.string()?,
                (_, "g") => _ = fields.signature()?,
                _ => return None,
            }
        }
        Some(message)
    }
}

/// Values in D-Bus's wire format.
#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    /// The types `u`, `i` and `b`.
    pub fn number(&mut self, number: u32) -> &mut Self {
        self.align(4).0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u32).0.extend(bytes);
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes()).byte(0)
    }

    /// An array of structs. `elements` must call [`Self::start_struct`] for each.
    pub fn structs(&mut self, elements: impl FnOnce(&mut Self)) -> &mut Self {
        let after_len = self.number(0).0.len();
        let start = self.align(8).0.len();
        elements(self);
        let len = (self.0.len() - start) as u32;
        self.0[after_len - 4..after_len].copy_from_slice(&len.to_le_bytes());
        self
    }

    pub fn start_struct(&mut self) -> &mut Self {
        self.align(8)
    }

    fn signature(&mut self, text: &str) -> &mut Self {
        self.byte(text.len() as u8).0.extend(text.as_bytes());
        self.byte(0)
    }

    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn align(&mut self, boundary: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(boundary), 0);
        self
    }
}

pub struct Decoder<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The types `s` and `o`.
    pub fn string(&mut self) -> Option<&'a str> {
        let len = self.number()?;
        self.text(len as usize)
    }

    /// A variant that holds the type `t`.
    pub fn u64_variant(&mut self) -> Option<u64> {
        self.signature().filter(|kind| *kind == "t")?;
        self.aligned().map(u64::from_le_bytes)
    }

    fn number(&mut self) -> Option<u32> {
        self.aligned().map(u32::from_le_bytes)
    }

    fn signature(&mut self) -> Option<&'a str> {
        let len = self.take(1)?[0];
        self.text(len.into())
    }

    fn text(&mut self, len: usize) -> Option<&'a str> {
        let (text, _terminator) = (self.take(len)?, self.take(1)?);
        str::from_utf8(text).ok()
    }

    fn aligned<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.at = self.at.next_multiple_of(N);
        self.take(N)?.try_into().ok()
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..)?.get(..len)?;
        self.at += len;
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_message_is_read_back_and_a_damaged_one_stays_in_bounds(
            member in "[A-Za-z]{1,20}",
            body in prop::collection::vec(any::<u8>(), 0..40),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        ) {
            let method = Method {
                destination: "a.b",
                path: "/a",
                interface: "a.b.C",
                member: &member,
                signature: "ay",
            };
            let mut bytes = encode_call(&method, 1, &body);
            prop_assert_eq!(message_len(&bytes), Some(bytes.len()));
            prop_assert_eq!(Message::decode(&bytes).map(|message| message.body), Some(&body[..]));
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            let allowed = FIXED_HEADER_LEN..=MAX_MESSAGE_LEN;
            prop_assert!(message_len(&bytes).is_none_or(|len| allowed.contains(&len)));
            prop_assert!(Message::decode(&bytes).is_none_or(|read| bytes.ends_with(read.body)));
        }
    }
}
