//! Carries one request to the local daemon or to those of several nodes, and their replies back.
//!
//! `access` makes an API client from kubectl's flags, `client_node` finds the node of `--pod`, and
//! `find` finds each node's daemon pods. A `session` then follows one daemon: through its socket
//! (`local`), or through `dnsebpf relay` in its pod (`exec`). A pod of the first release has no relay,
//! so `released` runs its own tools instead.
//! `replies` joins the sessions, and names each node that fails. `shutdown` ends them.

mod access;
mod api;
mod client_node;
mod exec;
mod find;
mod local;
mod pod;
mod released;
mod replies;
mod session;
mod shutdown;

pub use access::{Access, HEADING, client, request_timeout};
pub use client_node::{node_of_pod, only_node_since};
pub use exec::Exec;
pub use find::Search;
pub use local::{cannot_connect, local};
pub use replies::{Replies, SilentNodes};
pub use session::{HEARTBEAT, Sessions};
