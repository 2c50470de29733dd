//! How the programs treat a pod's queries.

use dnsebpf_common::PodRole;

/// The public [`PodRole`], and one role that it lacks. Ordered from least to most restricted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    #[default]
    Served,
    ClusterDns,
    /// Policy would let it be served, but it is not chosen. See [`PodRole::EXCLUDED`].
    Excluded,
    LeftToCni,
}

impl Role {
    /// The value for the table of interfaces.
    pub(super) fn in_kernel(self) -> u32 {
        match self {
            Self::Excluded => PodRole::EXCLUDED,
            role => role.public() as u32,
        }
    }

    pub(super) fn public(self) -> PodRole {
        match self {
            Self::Served => PodRole::Served,
            Self::ClusterDns => PodRole::ClusterDns,
            Self::Excluded | Self::LeftToCni => PodRole::LeftToCni,
        }
    }
}

impl From<PodRole> for Role {
    fn from(role: PodRole) -> Self {
        match role {
            PodRole::Served => Self::Served,
            PodRole::ClusterDns => Self::ClusterDns,
            PodRole::LeftToCni => Self::LeftToCni,
        }
    }
}
