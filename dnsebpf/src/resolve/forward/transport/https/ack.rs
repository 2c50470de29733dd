//! A connection that acknowledges whatever it reads at once.
//!
//! A server with Nagle's algorithm on, such as Unbound, holds a response's body until its headers are
//! acknowledged, which Linux would put off for 40 ms.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::resolve::network::QuickAck;
use crate::stream::Stream;

pub struct AckAtOnce {
    pub stream: Box<dyn Stream>,
    pub quick_ack: Box<QuickAck>,
}

impl AsyncRead for AckAtOnce {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        Poll::Ready((self.quick_ack)())
    }
}

impl AsyncWrite for AckAtOnce {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
