//! An HTTP/1.0 client, usable from any namespace.

use std::io::{self, Read, Write};

use crate::addresses::Endpoint;
use crate::namespace::Namespace;

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub body: String,
}

impl Namespace {
    pub fn http_get(&self, server: impl Endpoint, path: &str) -> io::Result<HttpResponse> {
        let host = server.socket_addr();
        let mut stream = self.tcp_stream(host)?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        HttpResponse::parse(&text)
    }
}

impl HttpResponse {
    pub(crate) fn parse(text: &str) -> io::Result<Self> {
        let parse = || {
            let (head, body) = text.split_once("\r\n\r\n")?;
            Some(Self {
                status: head.split(' ').nth(1)?.parse().ok()?,
                body: body.to_owned(),
            })
        };
        parse().ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
    }
}
