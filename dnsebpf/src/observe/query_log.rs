//! The `log` directive.

use std::fmt::{self, Write};
use std::net::IpAddr;

use super::{Exchange, logging};
use crate::resolve::Transport;
use crate::wire::{MIN_UDP_SIZE, class_name, rcode_name, type_name};

type Field = fn(&mut String, &Exchange) -> fmt::Result;

const FIELDS: [(&str, Field); 16] = [
    ("{remote}", |out, of| address(out, of.client.address.ip())),
    ("{port}", |out, of| {
        write!(out, "{}", of.client.address.port())
    }),
    ("{local}", |out, of| address(out, of.client.local.ip())),
    ("{type}", |out, of| {
        out.write_str(&type_name(of.query.qtype))
    }),
    ("{class}", |out, of| {
        out.write_str(&class_name(of.query.qclass))
    }),
    ("{name}", |out, of| write!(out, "{}", of.query.name())),
    ("{proto}", |out, of| {
        out.write_str(of.client.transport.name())
    }),
    ("{size}", |out, of| write!(out, "{}", of.query_len)),
    ("{rcode}", |out, of| out.write_str(&rcode_name(of.rcode))),
    ("{rsize}", |out, of| write!(out, "{}", of.reply_len)),
    ("{duration}", |out, of| {
        write!(out, "{}s", of.duration.as_secs_f64())
    }),
    ("{>id}", |out, of| write!(out, "{}", of.query.id)),
    ("{>do}", |out, of| write!(out, "{}", of.query.dnssec_ok())),
    ("{>bufsize}", |out, of| write!(out, "{}", buffer_size(of))),
    ("{>rflags}", |out, of| write!(out, "{}", of.reply_flags)),
    ("{>opcode}", |out, of| {
        write!(out, "{}", of.query.flags.opcode())
    }),
];

fn address(out: &mut String, ip: IpAddr) -> fmt::Result {
    match ip {
        IpAddr::V4(ip) => write!(out, "{ip}"),
        IpAddr::V6(ip) => write!(out, "[{ip}]"),
    }
}

fn buffer_size(exchange: &Exchange) -> u16 {
    match (exchange.client.transport, &exchange.query.edns) {
        (Transport::Tcp, _) => u16::MAX,
        (Transport::Udp, Some(edns)) => edns.udp_size.max(MIN_UDP_SIZE),
        (Transport::Udp, None) => MIN_UDP_SIZE,
    }
}

/// A format, split at its placeholders. Unknown ones stay as they are written.
pub(super) struct LineFormat {
    parts: Vec<(String, Field)>,
    tail: String,
}

impl LineFormat {
    pub fn new(format: &str) -> Self {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), format);
        while let Some(next) = rest.chars().next() {
            if let Some((name, field)) = FIELDS.iter().find(|(name, _)| rest.starts_with(name)) {
                parts.push((std::mem::take(&mut text), *field));
                rest = &rest[name.len()..];
            } else if let Some((_, after)) = rest
                .strip_prefix("{/")
                .and_then(|label| label.split_once('}'))
            {
                // There is no metadata, and CoreDNS prints a dash for a label that is unset.
                text.push('-');
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        Self { parts, tail: text }
    }

    pub fn print(&self, exchange: &Exchange) {
        let mut line = String::with_capacity(160);
        for (text, field) in &self.parts {
            line.push_str(text);
            let _ = field(&mut line, exchange);
        }
        line.push_str(&self.tail);
        logging::print_query(&line);
    }
}
