//! `rewrite edns0 local|nsid|subnet ACTION ...`

use crate::config::directives::args::Args;
use crate::config::report::Parsed;
use crate::config::values::{choice, number};

const NSID: u16 = 3;
const CLIENT_SUBNET: u16 = 8;
const MAX_DATA_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EdnsRewrite {
    pub code: u16,
    pub action: EdnsAction,
    pub data: EdnsData,
    /// Whether the option is removed from the reply.
    pub revert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EdnsAction {
    /// Replace the option, or add it.
    Set,
    Append,
    /// Replace the option if the query has it.
    Replace,
    Unset,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EdnsData {
    Bytes(Vec<u8>),
    /// The client's address, cut to these prefix lengths.
    Subnet {
        v4_bits: u8,
        v6_bits: u8,
    },
    QueryName,
    QueryType,
    ClientIp,
    ClientPort,
    Protocol,
    ServerIp,
    ServerPort,
}

#[derive(Clone, Copy)]
enum OptionKind {
    Local,
    Nsid,
    Subnet,
}

const ACTIONS: &[(&str, EdnsAction)] = &[
    ("append", EdnsAction::Append),
    ("replace", EdnsAction::Replace),
    ("set", EdnsAction::Set),
    ("unset", EdnsAction::Unset),
];

const VARIABLES: &[(&str, EdnsData)] = &[
    ("{client_ip}", EdnsData::ClientIp),
    ("{client_port}", EdnsData::ClientPort),
    ("{protocol}", EdnsData::Protocol),
    ("{qname}", EdnsData::QueryName),
    ("{qtype}", EdnsData::QueryType),
    ("{server_ip}", EdnsData::ServerIp),
    ("{server_port}", EdnsData::ServerPort),
];

pub(super) fn parse(args: &mut Args) -> Parsed<EdnsRewrite> {
    let kinds = [
        ("local", OptionKind::Local),
        ("nsid", OptionKind::Nsid),
        ("subnet", OptionKind::Subnet),
    ];
    let kind = args.value("`local`, `nsid` or `subnet`", choice(&kinds))?;
    let action = args.value("`set`, `append`, `replace` or `unset`", choice(ACTIONS))?;
    let code = match kind {
        OptionKind::Local => args.value("an option code", option_code)?,
        OptionKind::Nsid => NSID,
        OptionKind::Subnet => CLIENT_SUBNET,
    };
    let data = match kind {
        _ if action == EdnsAction::Unset => EdnsData::Bytes(Vec::new()),
        OptionKind::Local => args.value("the option's data", option_data)?,
        OptionKind::Subnet => EdnsData::Subnet {
            v4_bits: args.value("an IPv4 prefix length", number(0..=32))?,
            v6_bits: args.value("an IPv6 prefix length", number(0..=128))?,
        },
        OptionKind::Nsid => EdnsData::Bytes(Vec::new()),
    };
    Ok(EdnsRewrite {
        code,
        action,
        data,
        revert: args.keyword("revert"),
    })
}

fn hex_digits(word: &str) -> Option<&str> {
    word.strip_prefix("0x").or(word.strip_prefix("0X"))
}

fn option_code(word: &str) -> Result<u16, String> {
    let code = match hex_digits(word) {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => word.parse(),
    };
    code.map_err(|_| format!("`{word}` is not an option code such as 0xffee or 65001"))
}

fn option_data(word: &str) -> Result<EdnsData, String> {
    if word.starts_with('{') && word.ends_with('}') {
        return choice(VARIABLES)(word);
    }
    let bytes = match hex_digits(word) {
        Some(digits) => {
            let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
            let bytes: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
            bytes.ok_or_else(|| format!("`{word}` is not pairs of hexadecimal digits"))?
        }
        None => word.into(),
    };
    if bytes.len() > MAX_DATA_BYTES {
        return Err(format!(
            "the option's data is longer than {MAX_DATA_BYTES} bytes"
        ));
    }
    Ok(EdnsData::Bytes(bytes))
}
