//! What an answer turned out to depend on.

use parking_lot::Mutex;

use crate::wire::Name;

/// Filled in by the directives behind the cache while they resolve one miss.
#[derive(Debug, Default)]
pub(super) struct Trail(pub Mutex<Dependencies>);

#[derive(Debug, Default)]
pub(super) struct Dependencies {
    /// Other names that were resolved on the way, by rewriting or by following a CNAME.
    pub aliases: Vec<Name>,
    pub client: bool,
}
