//! `config`

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigReply {
    /// The next piece of the Corefile.
    Text(String),
}
