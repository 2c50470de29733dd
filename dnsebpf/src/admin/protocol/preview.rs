//! `preview`

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::admin::status::VerdictStatus;
pub(crate) use crate::preview::report::{Difference, Estimate, Sampling};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PreviewReply {
    Totals(Totals),
    Client(ClientPreview),
    Difference(AskedDifference),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// How long the daemon has observed.
    pub seconds: f64,
    /// It includes the pods that have gone.
    pub estimate: Estimate,
    /// Packets that came too fast to be counted.
    pub unobserved: u64,
    pub sampling: Sampling,
}

/// A pod, or with no interface the host.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ClientPreview {
    pub pod: Option<String>,
    pub interface: Option<String>,
    pub addresses: Vec<IpAddr>,
    #[serde(flatten)]
    pub verdict: VerdictStatus,
    /// Where its queries go, if that is not to a steered address.
    pub bypassing_to: Option<IpAddr>,
    pub estimate: Estimate,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AskedDifference {
    #[serde(flatten)]
    pub difference: Difference,
    pub queries: u64,
    pub last_asked_by: String,
}
