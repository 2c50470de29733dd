//! The subcommands that talk to the running daemon.
//!
//! Each flattens a [`Connection`] into its arguments, sends one request through it, and prints the
//! replies. A reply comes as a [`FromNode`], whose node is set only if the user chose nodes.
//!
//! ```text
//! pub fn run(Args { connection }: Args) -> Result<ExitCode> {
//!     let request = Request::Birds(BirdsRequest { pod: connection.pod() });
//!     let replies = connection.ask::<BirdsReply>(&request)?; // or `watch`, if they never end
//!     let birds = Vec::from_iter(replies.into_iter().map(|r| r.map(|BirdsReply::Bird(b)| b)));
//!     connection.print(&birds, |birds| node_table(["NAME", ">WINGS"], birds, row))?;
//!     Ok(connection.exit_code())
//! }
//! ```

pub mod cache;
pub mod config;
mod connection;
mod daemons;
pub mod explain;
pub mod failures;
mod from_node;
mod node_summary;
mod object_names;
pub mod preview;
pub mod relay;
pub mod status;
mod status_tables;
pub mod top;
pub mod trace;
mod wall_clock;

pub use connection::Connection;
pub use from_node::{FromNode, node_table};
