//! Codes as zone files, logs and metric labels spell them.

use std::borrow::Cow;

use super::{DNSClass, RecordType, ResponseCode};

const RCODES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSET", "NOTAUTH", "NOTZONE",
];

pub fn rcode_name(rcode: ResponseCode) -> Cow<'static, str> {
    match u16::from(rcode) {
        16 => "BADVERS".into(),
        23 => "BADCOOKIE".into(),
        code => match RCODES.get(usize::from(code)) {
            Some(&name) => name.into(),
            None => format!("RCODE{code}").into(),
        },
    }
}

pub fn type_name(rtype: RecordType) -> Cow<'static, str> {
    match rtype {
        RecordType::Unknown(code) => format!("TYPE{code}").into(),
        known => <&str>::from(known).into(),
    }
}

pub fn class_name(class: DNSClass) -> Cow<'static, str> {
    match class {
        DNSClass::Unknown(code) | DNSClass::OPT(code) => format!("CLASS{code}").into(),
        known => <&str>::from(known).into(),
    }
}
