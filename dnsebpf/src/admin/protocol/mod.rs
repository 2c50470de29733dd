//! What crosses the admin socket: one line of JSON in, and lines of JSON out until it closes.
//!
//! Each command has a file with its request's fields and an enum of its replies, whose payloads are
//! also what `--json` prints. [`Control`] lines frame the replies of every command.
//!
//! To add a command, add that file, a variant of [`Request`], an arm in `socket::respond`, and a
//! file in `cli/admin/`. A new option of an existing command is an `Option`, a `Vec` or a
//! `#[serde(default)] bool`, and its empty value means what the command did without it. Then
//! [`Request::to_line`] sees to it that an older daemon refuses the option, and only if it is set.

pub mod cache;
pub mod config;
pub mod explain;
pub mod failures;
pub mod preview;
pub mod released;
mod request;
pub mod status;
pub mod top;
pub mod trace;

use serde::{Deserialize, Serialize};

pub use request::{Request, TOO_OLD, explain_refusal};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// The last line of a reply that failed.
    Error(String),
    /// A command that never ends has started, and sees every query from here on.
    Watching,
    /// The last line of a complete reply. Without it, the reply was cut short.
    End,
}
