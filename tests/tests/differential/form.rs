//! The ways in which clients dress a question.

use dnsebpf_tests::*;
use hickory_proto::rr::rdata::opt::EdnsCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Edns,
    /// As dig asks: with AD and a cookie.
    Dig,
    DnssecOk,
    CheckingDisabled,
    MixedCase,
    NoRecursion,
    Nsid,
    FutureEdns,
}

impl Form {
    /// Those that the kernel answers.
    pub const USUAL: [Self; 7] = [
        Self::Plain,
        Self::Edns,
        Self::Dig,
        Self::DnssecOk,
        Self::CheckingDisabled,
        Self::MixedCase,
        Self::NoRecursion,
    ];

    pub fn query(self, name: &str, record_type: RecordType) -> Message {
        let mut message = query(name, record_type);
        match self {
            Self::Plain => {}
            Self::Edns => message = with_edns(message, 4096),
            Self::Dig => {
                message.metadata.authentic_data = true;
                add_option(&mut message, EdnsCode::Cookie, b"a cookie");
            }
            Self::DnssecOk => {
                message = with_edns(message, 1232);
                message.edns.as_mut().unwrap().set_dnssec_ok(true);
            }
            Self::CheckingDisabled => message.metadata.checking_disabled = true,
            Self::MixedCase => {
                message = query(&name.replace('e', "E").replace('a', "A"), record_type)
            }
            Self::NoRecursion => message.metadata.recursion_desired = false,
            Self::Nsid => add_option(&mut message, EdnsCode::NSID, b""),
            Self::FutureEdns => {
                message = with_edns(message, 1232);
                message.edns.as_mut().unwrap().set_version(1);
            }
        }
        message
    }
}

fn add_option(message: &mut Message, code: EdnsCode, data: &[u8]) {
    *message = with_option(with_edns(message.clone(), 1232), code.into(), data);
}
