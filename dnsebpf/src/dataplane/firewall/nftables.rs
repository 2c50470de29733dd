//! Reading nf_tables by netlink dumps. The numbers are those of linux/netfilter/nf_tables.h.

use std::io::{self, Read};
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use socket2::{Socket, Type};

use super::rule::{BUILT_IN_CHAINS, Backend, Chain, FORWARD_HOOK, Family, Rule, has_comment};
use crate::dataplane::netlink::{
    BUFFER_LEN, HEADER_LEN, attribute, attributes, ip_address, messages, number,
};

const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_EXPR_NAME: u16 = 1;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_CMP_DATA: u16 = 3;
const NFTA_DATA_VALUE: u16 = 1;

/// The size of `struct nfgenmsg`, which begins with the family.
const NETFILTER_HEADER_BYTES: usize = 4;

pub fn commented_rules(family: Family, table: &str, comment: &str) -> io::Result<Vec<Rule>> {
    let mut rules = Vec::new();
    // Asking by chain spares the kernel a dump of kube-proxy's and the CNI's rules.
    for name in BUILT_IN_CHAINS {
        let filter = [(NFTA_RULE_TABLE, table), (NFTA_RULE_CHAIN, name)];
        dump(libc::NFT_MSG_GETRULE, protocol(family), &filter, |rule| {
            if has_comment(rule, comment) {
                let (table, name) = (table.into(), name.into());
                let chain = Chain {
                    backend: Backend::Nftables,
                    family,
                    table,
                    name,
                };
                rules.push(Rule {
                    chain,
                    address: compared_address(rule),
                });
            }
        })?;
    }
    Ok(rules)
}

pub fn dropping_forward_chains() -> io::Result<Vec<Chain>> {
    let mut chains = Vec::new();
    for family in [Family::V4, Family::V6, Family::Both] {
        dump(libc::NFT_MSG_GETCHAIN, protocol(family), &[], |chain| {
            let hook = find(chain, &[NFTA_CHAIN_HOOK, NFTA_HOOK_HOOKNUM]);
            let policy = find(chain, &[NFTA_CHAIN_POLICY]);
            if hook == Some(&(FORWARD_HOOK as u32).to_be_bytes())
                && policy == Some(&libc::NF_DROP.to_be_bytes())
            {
                let (table, name) = (text(chain, NFTA_CHAIN_TABLE), text(chain, NFTA_CHAIN_NAME));
                chains.push(Chain {
                    backend: Backend::Nftables,
                    family,
                    table,
                    name,
                });
            }
        })?;
    }
    Ok(chains)
}

fn protocol(family: Family) -> u8 {
    (match family {
        Family::V4 => libc::NFPROTO_IPV4,
        Family::V6 => libc::NFPROTO_IPV6,
        Family::Both => libc::NFPROTO_INET,
    }) as u8
}

/// Returns the first value of an address's size that the rule compares with. That is the address
/// that it matches, since iptables puts addresses ahead of other matches.
fn compared_address(rule: &[u8]) -> Option<IpAddr> {
    attributes(find(rule, &[NFTA_RULE_EXPRESSIONS])?)
        .filter(|(_, expression)| text(expression, NFTA_EXPR_NAME) == "cmp")
        .filter_map(|(_, cmp)| find(cmp, &[NFTA_EXPR_DATA, NFTA_CMP_DATA, NFTA_DATA_VALUE]))
        .find_map(ip_address)
}

/// Calls `visit` with the attributes of each object. A kernel without nf_tables has no objects.
fn dump(
    operation: libc::c_int,
    protocol: u8,
    filter: &[(u16, &str)],
    mut visit: impl FnMut(&[u8]),
) -> io::Result<()> {
    let netfilter = Some(libc::NETLINK_NETFILTER.into());
    let mut socket = match Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, netfilter) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => return Ok(()),
        socket => socket?,
    };
    socket.send(&request(operation, protocol, filter))?;
    let mut buffer = vec![0; BUFFER_LEN];
    loop {
        let length = socket.read(&mut buffer)?;
        for message in messages(&buffer[..length]) {
            if [NLMSG_DONE, NLMSG_ERROR].contains(&message.kind) {
                return match -(number(message.payload).unwrap_or(0) as i32) {
                    0 | libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code)),
                };
            }
            visit(
                message
                    .payload
                    .get(NETFILTER_HEADER_BYTES..)
                    .unwrap_or_default(),
            );
        }
    }
}

fn request(operation: libc::c_int, protocol: u8, filter: &[(u16, &str)]) -> Vec<u8> {
    let mut message = vec![0; HEADER_LEN];
    message.extend([protocol, 0, 0, 0]);
    for (kind, value) in filter {
        let length = 4 + value.len() + 1;
        message.extend((length as u16).to_ne_bytes());
        message.extend(kind.to_ne_bytes());
        message.extend(value.bytes());
        message.resize((message.len() + 1).next_multiple_of(4), 0);
    }
    let (length, kind) = (
        message.len() as u32,
        libc::NFNL_SUBSYS_NFTABLES << 8 | operation,
    );
    message[..4].copy_from_slice(&length.to_ne_bytes());
    message[4..6].copy_from_slice(&(kind as u16).to_ne_bytes());
    message[6..8].copy_from_slice(&(NLM_F_REQUEST | NLM_F_DUMP).to_ne_bytes());
    message
}

/// Follows a path of nested attributes.
fn find<'a>(bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter()
        .try_fold(bytes, |bytes, &kind| attribute(bytes, kind))
}

fn text(bytes: &[u8], kind: u16) -> String {
    let value = String::from_utf8_lossy(find(bytes, &[kind]).unwrap_or_default());
    value.trim_end_matches('\0').to_owned()
}
