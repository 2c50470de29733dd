//! `status`

use serde::{Deserialize, Serialize};

use crate::admin::status::FullStatus;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StatusReply {
    pub status: FullStatus,
}
