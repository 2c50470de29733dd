//! What a killed node-cache leaves on a node. Its addresses beat our routes, and its NOTRACK rules
//! keep the service proxy from translating the ClusterIP.

mod interface;
mod rules;

pub use interface::Interface;
pub use rules::Rules;
