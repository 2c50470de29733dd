//! What a killed node-cache, the DNS cache that dnsebpf replaces, leaves on a node.
//!
//! Its [`Interface`] holds addresses that take precedence over our routes. Its NOTRACK [`Rules`]
//! keep the service proxy from translating the ClusterIP.

mod interface;
mod rules;

pub use interface::Interface;
pub use rules::Rules;
