//! [`HostsAnswer`], which a release made public. The daemon uses [`Listing`] instead.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use super::Listing;
use crate::config::{Hosts, Zone};

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostsAnswer<'a> {
    Addresses { addresses: &'a [IpAddr], ttl: u32 },
    Names { names: &'a [Zone], ttl: u32 },
    Unknown,
    Fallthrough,
}

impl<'a> HostsAnswer<'a> {
    /// Tables hold no slices to lend, so each distinct answer is kept until the process ends.
    pub fn find(all: &'a [Hosts], name: &[u8]) -> Self {
        static ADDRESSES: Mutex<BTreeSet<&[IpAddr]>> = Mutex::new(BTreeSet::new());
        static NAMES: Mutex<BTreeSet<&[Zone]>> = Mutex::new(BTreeSet::new());
        match Listing::find(all, name) {
            Listing::Addresses { addresses, ttl } => Self::Addresses {
                addresses: keep(&ADDRESSES, &addresses),
                ttl,
            },
            Listing::Names { names, ttl } => Self::Names {
                names: keep(&NAMES, &names),
                ttl,
            },
            Listing::Unknown => Self::Unknown,
            Listing::Fallthrough => Self::Fallthrough,
        }
    }
}

fn keep<T: Clone + Ord>(kept: &Mutex<BTreeSet<&'static [T]>>, items: &[T]) -> &'static [T] {
    let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = kept.get(items) {
        return known;
    }
    let items = items.to_vec().leak();
    kept.insert(items);
    items
}
