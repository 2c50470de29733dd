//! DNS messages on a TCP stream, where each one follows its length in two bytes.

use std::io::{self, Read, Write};

/// The size of a buffer that can hold any DNS message.
pub const MAX_MESSAGE_LEN: usize = u16::MAX as usize;

/// Makes two writes, so it suits a buffered writer. Use [`framed`] to write straight to a socket.
pub fn write_frame(writer: &mut impl Write, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    writer.write_all(&length.to_be_bytes())?;
    writer.write_all(message)
}

/// Returns `message` with its length in front.
#[track_caller]
pub fn framed(message: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    write_frame(&mut frame, message).expect("a message of at most 65,535 bytes");
    frame
}

/// Reads one message into `buffer` and returns it. Fails if it does not fit.
pub fn read_frame<'b>(reader: &mut impl Read, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
    let mut length = [0; 2];
    reader.read_exact(&mut length)?;
    let message = buffer
        .get_mut(..u16::from_be_bytes(length).into())
        .ok_or(io::ErrorKind::InvalidData)?;
    reader.read_exact(message)?;
    Ok(message)
}
