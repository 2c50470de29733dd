//! Why a query failed, was refused or was slow.

use std::fmt;
use std::net::SocketAddr;

use super::Trouble;
use crate::wire::{ResponseCode, rcode_name};

pub(crate) const SILENT_CLUSTER_DNS: &str = "cluster DNS did not answer the daemon";
const MAX_ERROR_BYTES: usize = 160;

/// Where the reply came from, or why there was none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    /// The address is lost if a directive rebuilt the answer.
    Upstream(Option<SocketAddr>),
    Cache,
    Directive(&'static str),
    /// The client had more than its share of queries waiting.
    OverShare,
    /// The query was shed from a socket's long queue.
    Overload,
    NoBlock,
    /// A failure in the daemon, in the words that `errors` logs.
    Error(Box<str>),
}

impl Cause {
    pub fn error(text: &str) -> Self {
        Self::Error(text[..text.floor_char_boundary(MAX_ERROR_BYTES)].into())
    }
}

/// All that went wrong with one query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fault {
    pub trouble: Trouble,
    /// `None` if it says nothing about the fault.
    pub rcode: Option<u16>,
    /// The query took the fallback, and the daemon's own reply was not sent.
    pub is_handed_back: bool,
    pub cause: Cause,
}

impl Fault {
    pub fn rcode_name(&self) -> Option<String> {
        let rcode = <ResponseCode as From<u16>>::from(self.rcode?);
        Some(rcode_name(rcode).into_owned())
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.cause {
            Cause::Error(text) => text.len(),
            _ => 0,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_slow = self.trouble == Trouble::Slow;
        let mut blame = |who: &dyn fmt::Display| match is_slow {
            // An earlier upstream's silence may have taken the time.
            true => write!(f, "answered late, by {who}"),
            false => write!(f, "{who} said {}", self.rcode_name().unwrap_or_default()),
        };
        let text = match &self.cause {
            Cause::Upstream(Some(address)) => return blame(address),
            Cause::Upstream(None) => return blame(&"an upstream"),
            Cause::Directive(name) => return blame(&format_args!("`{name}`")),
            Cause::Cache if is_slow => "answered from the cache after waiting for an upstream",
            Cause::Cache => "an upstream's failure, from the cache",
            Cause::OverShare => "over its share of waiting queries",
            Cause::Overload => "asked faster than the daemon could read",
            Cause::NoBlock => "no server block takes the query",
            Cause::Error(text) => text,
        };
        f.write_str(text)
    }
}
