//! Reading legacy iptables by socket options. The layouts are those of
//! linux/netfilter_ipv4/ip_tables.h and linux/netfilter_ipv6/ip6_tables.h.

use std::io;
use std::os::fd::AsRawFd;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::rule::{BUILT_IN_CHAINS, Backend, Chain, FORWARD_HOOK, Family, Rule, has_comment};
use crate::dataplane::netlink::ip_address;

const SO_GET_INFO: libc::c_int = 64;
const SO_GET_ENTRIES: libc::c_int = 65;
const NAME_BYTES: usize = 32;
/// The size of `struct ipt_get_entries`, which holds the name, the size and padding.
const ENTRIES_HEADER_BYTES: usize = 40;
/// The size of `struct xt_entry_target`. A policy's verdict comes right after it.
const TARGET_HEADER_BYTES: usize = 32;
const DROP_VERDICT: i32 = -libc::NF_DROP - 1;

/// The kernel's `struct ipt_getinfo`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Info {
    name: [u8; NAME_BYTES],
    valid_hooks: u32,
    first_rule: [u32; 5],
    policy: [u32; 5],
    entries: u32,
    size: u32,
}

struct Layout {
    table_names: &'static str,
    domain: Domain,
    level: libc::c_int,
    address_bytes: usize,
    /// The offset of the field that says where an entry's target is. The entry's length comes next.
    target_offset_at: usize,
}

const V4: Layout = Layout {
    table_names: "/proc/thread-self/net/ip_tables_names",
    domain: Domain::IPV4,
    level: libc::SOL_IP,
    address_bytes: 4,
    target_offset_at: 88,
};

const V6: Layout = Layout {
    table_names: "/proc/thread-self/net/ip6_tables_names",
    domain: Domain::IPV6,
    level: libc::SOL_IPV6,
    address_bytes: 16,
    target_offset_at: 140,
};

struct Table {
    layout: &'static Layout,
    info: Info,
    reply: Vec<u8>,
}

pub fn commented_rules(family: Family, name: &str, comment: &str) -> io::Result<Vec<Rule>> {
    let Some(table) = Table::read(family, name)? else {
        return Ok(Vec::new());
    };
    let mut rules = Vec::new();
    for hook in (0..BUILT_IN_CHAINS.len()).filter(|hook| table.info.valid_hooks & 1 << hook != 0) {
        for entry in table
            .rules(hook)
            .filter(|entry| has_comment(entry, comment))
        {
            let source_and_destination = entry.chunks(table.layout.address_bytes).take(2);
            let mut addresses = source_and_destination.filter_map(ip_address);
            let address = addresses.find(|address| !address.is_unspecified());
            rules.push(Rule {
                chain: chain(family, name, hook),
                address,
            });
        }
    }
    Ok(rules)
}

pub fn dropping_forward_chain(family: Family) -> io::Result<Option<Chain>> {
    let policy = Table::read(family, "filter")?.and_then(|table| table.policy(FORWARD_HOOK));
    Ok((policy == Some(DROP_VERDICT)).then(|| chain(family, "filter", FORWARD_HOOK)))
}

fn chain(family: Family, table: &str, hook: usize) -> Chain {
    let (table, name) = (table.into(), BUILT_IN_CHAINS[hook].into());
    Chain {
        backend: Backend::Legacy,
        family,
        table,
        name,
    }
}

impl Table {
    fn read(family: Family, name: &str) -> io::Result<Option<Self>> {
        let layout = if family == Family::V6 { &V6 } else { &V4 };
        // Asking for a table that is not in use would create it.
        let in_use = match std::fs::read_to_string(layout.table_names) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            names => names?,
        };
        if !in_use.lines().any(|line| line == name) {
            return Ok(None);
        }
        let socket = Socket::new(layout.domain, Type::DGRAM, None)?;
        let mut info = Info::zeroed();
        info.name[..name.len()].copy_from_slice(name.as_bytes());
        get_option(
            &socket,
            layout.level,
            SO_GET_INFO,
            bytemuck::bytes_of_mut(&mut info),
        )?;
        let mut reply = [&info.name[..], &info.size.to_ne_bytes()].concat();
        reply.resize(ENTRIES_HEADER_BYTES + info.size as usize, 0);
        get_option(&socket, layout.level, SO_GET_ENTRIES, &mut reply)?;
        Ok(Some(Self {
            layout,
            info,
            reply,
        }))
    }

    fn entry(&self, offset: u32) -> Option<&[u8]> {
        let entry = self.reply.get(ENTRIES_HEADER_BYTES + offset as usize..)?;
        let length = u16_at(entry, self.layout.target_offset_at + 2)?;
        entry.get(..length).filter(|entry| !entry.is_empty())
    }

    fn rules(&self, hook: usize) -> impl Iterator<Item = &[u8]> {
        let mut offset = self.info.first_rule[hook];
        std::iter::from_fn(move || {
            // A chain's policy is stored as an entry after its last rule.
            if offset >= self.info.policy[hook] {
                return None;
            }
            let entry = self.entry(offset)?;
            offset += entry.len() as u32;
            Some(entry)
        })
    }

    fn policy(&self, hook: usize) -> Option<i32> {
        let entry = self.entry(self.info.policy[hook])?;
        let verdict_at = u16_at(entry, self.layout.target_offset_at)? + TARGET_HEADER_BYTES;
        Some(i32::from_ne_bytes(*entry.get(verdict_at..)?.first_chunk()?))
    }
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?).into())
}

/// The buffer holds the request going in, and the reply coming out.
#[allow(unsafe_code)]
fn get_option(
    socket: &Socket,
    level: libc::c_int,
    option: libc::c_int,
    buffer: &mut [u8],
) -> io::Result<()> {
    let (pointer, mut length) = (buffer.as_mut_ptr().cast(), buffer.len() as libc::socklen_t);
    // SAFETY: the kernel reads and writes at most `length` bytes, all within the buffer.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, pointer, &mut length) };
    nix::errno::Errno::result(result)?;
    Ok(())
}
