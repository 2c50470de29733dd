//! The writer's side of a bidirectional Frame Streams connection.
//!
//! We say READY, the reader says ACCEPT, and we say START. Data frames follow, until we say STOP and
//! the reader says FINISH.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::queue::Queue;
use crate::stream::Stream;

const CONTENT_TYPE: &[u8] = b"protobuf:dnstap.Dnstap";
const CONTENT_TYPE_FIELD: u32 = 1;
const MAX_CONTROL_BYTES: usize = 512;

/// A reader that takes no batch in this time is given up, since its host may be gone.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Messages gather for this long, so that few of them cost a wake-up or a system call.
const LINGER: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Control {
    Accept = 1,
    Start = 2,
    Stop = 3,
    Ready = 4,
    Finish = 5,
}

impl Control {
    pub fn frame(self) -> Vec<u8> {
        let mut body = (self as u32).to_be_bytes().to_vec();
        if !matches!(self, Self::Stop | Self::Finish) {
            body.extend(CONTENT_TYPE_FIELD.to_be_bytes());
            body.extend((CONTENT_TYPE.len() as u32).to_be_bytes());
            body.extend(CONTENT_TYPE);
        }
        // A data frame's length is never zero, so a zero announces a control frame.
        [&[0; 4], &(body.len() as u32).to_be_bytes(), &body[..]].concat()
    }
}

pub async fn handshake(stream: &mut impl Stream) -> io::Result<()> {
    write(stream, &Control::Ready.frame()).await?;
    let fields = read_control(stream, Control::Accept).await?;
    // A reader that names no content type takes any.
    if !fields.is_empty() && !has_content_type(&fields) {
        return Err(io::Error::other("the reader does not accept dnstap"));
    }
    write(stream, &Control::Start.frame()).await
}

/// Writes whatever enters the queue. Once `closed` is set, it writes the rest and ends the stream.
pub async fn carry(
    stream: &mut impl Stream,
    queue: &Queue,
    closed: &SetOnce<()>,
) -> io::Result<()> {
    let _connected = queue.meter.connected();
    let mut batch = Vec::new();
    while !closed.initialized() {
        if queue.is_empty() {
            tokio::select! {
                () = queue.filled.notified() => {}
                _ = closed.wait() => {}
                // A reader says nothing before FINISH. Noticing its end now loses no message.
                _ = stream.read_u8() => return Err(io::Error::other("the reader has hung up")),
            }
        }
        sleep(LINGER).await;
        write_backlog(stream, queue, &mut batch).await?;
    }
    write_backlog(stream, queue, &mut batch).await?;
    write(stream, &Control::Stop.frame()).await?;
    read_control(stream, Control::Finish).await?;
    // This sends TLS's closing alert. The reader has everything, and may have gone.
    let _ = stream.shutdown().await;
    Ok(())
}

async fn write_backlog(
    stream: &mut impl Stream,
    queue: &Queue,
    batch: &mut Vec<u8>,
) -> io::Result<()> {
    let mut has_more = !queue.is_empty();
    while has_more {
        let count = queue.take(batch);
        // Checked before the write, so that messages that come during it gather for `LINGER`.
        has_more = !queue.is_empty();
        if let Err(error) = write(stream, batch).await {
            queue.meter.dropped.inc_by(count);
            return Err(error);
        }
        queue.meter.sent.inc_by(count);
    }
    Ok(())
}

async fn write(stream: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    let writing = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    let stuck = |_| io::Error::new(ErrorKind::TimedOut, "the reader has stopped reading");
    timeout(WRITE_TIMEOUT, writing).await.map_err(stuck)?
}

/// Returns the frame's fields.
async fn read_control(stream: &mut impl Stream, expected: Control) -> io::Result<Vec<u8>> {
    let foreign = || io::Error::other("the reader does not speak bidirectional Frame Streams");
    let (escape, length) = (stream.read_u32().await?, stream.read_u32().await? as usize);
    if escape != 0 || !(4..=MAX_CONTROL_BYTES).contains(&length) {
        return Err(foreign());
    }
    if stream.read_u32().await? != expected as u32 {
        return Err(foreign());
    }
    let mut fields = vec![0; length - 4];
    stream.read_exact(&mut fields).await?;
    Ok(fields)
}

fn has_content_type(mut fields: &[u8]) -> bool {
    while let Some((kind, value, rest)) = split_field(fields) {
        if kind == CONTENT_TYPE_FIELD && value == CONTENT_TYPE {
            return true;
        }
        fields = rest;
    }
    false
}

fn split_field(fields: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let (kind, rest) = fields.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    Some((u32::from_be_bytes(*kind), value, rest))
}
