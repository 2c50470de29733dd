//! The `log` directive.

use std::fmt::{self, Write};
use std::net::IpAddr;

use super::{Transaction, logging};
use crate::client::Transport;
use crate::config::LogField;
use crate::wire::{MIN_UDP_SIZE, class_name, rcode_name, type_name};

fn write_field(out: &mut String, field: LogField, of: &Transaction) -> fmt::Result {
    match field {
        LogField::Remote => address(out, of.client.address.ip()),
        LogField::Port => write!(out, "{}", of.client.address.port()),
        LogField::Local => address(out, of.client.local.ip()),
        LogField::Type => out.write_str(&type_name(of.query.qtype)),
        LogField::Class => out.write_str(&class_name(of.query.qclass)),
        LogField::Name => write!(out, "{}", of.query.name()),
        LogField::Protocol => out.write_str(of.client.transport.name()),
        LogField::Size => write!(out, "{}", of.query_len),
        LogField::Rcode => out.write_str(&rcode_name(of.rcode)),
        LogField::ReplySize => write!(out, "{}", of.reply_len),
        LogField::Duration => write!(out, "{}s", of.duration.as_secs_f64()),
        LogField::Id => write!(out, "{}", of.query.id),
        LogField::DnssecOk => write!(out, "{}", of.query.dnssec_ok()),
        LogField::BufferSize => write!(out, "{}", buffer_size(of)),
        LogField::ReplyFlags => write!(out, "{}", of.reply_flags),
        LogField::Opcode => write!(out, "{}", of.query.flags.opcode()),
    }
}

fn address(out: &mut String, ip: IpAddr) -> fmt::Result {
    match ip {
        IpAddr::V4(ip) => write!(out, "{ip}"),
        IpAddr::V6(ip) => write!(out, "[{ip}]"),
    }
}

fn buffer_size(transaction: &Transaction) -> u16 {
    match (transaction.client.transport, &transaction.query.edns) {
        (Transport::Tcp, _) => u16::MAX,
        (Transport::Udp, Some(edns)) => edns.udp_size.max(MIN_UDP_SIZE),
        (Transport::Udp, None) => MIN_UDP_SIZE,
    }
}

/// A format, split at its placeholders. Unknown ones stay as they are written.
pub(super) struct LineFormat {
    parts: Vec<(String, LogField)>,
    tail: String,
}

impl LineFormat {
    pub fn new(format: &str) -> Self {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), format);
        while let Some(next) = rest.chars().next() {
            let mut known = LogField::PLACEHOLDERS.iter();
            if let Some((name, field)) = known.find(|(name, _)| rest.starts_with(name)) {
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

    pub fn print(&self, transaction: &Transaction) {
        let mut line = String::with_capacity(160);
        for (text, field) in &self.parts {
            line.push_str(text);
            let _ = write_field(&mut line, *field, transaction);
        }
        line.push_str(&self.tail);
        logging::print_query(&line);
    }
}
