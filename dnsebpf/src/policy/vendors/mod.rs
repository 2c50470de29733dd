//! One module for each vendor: how its objects are read, and in what order its CNI applies them.

pub mod admin;
pub mod antrea;
pub mod aws;
pub mod calico;
pub mod cilium;
pub mod gke;
pub mod kubernetes;
pub mod ovn;

use super::enforcer::Enforcer;
use super::kinds::{Kind, Vendor};
use super::truth::Truth;

/// Stands for whatever enforces the kinds that no other policy can override.
pub struct Standalone;

impl Enforcer for Standalone {
    fn enforces(&self, kind: &Kind) -> Truth {
        (matches!(kind.vendor, Vendor::Ovn | Vendor::Gke) || aws::is_enforced_by_ec2(kind)).into()
    }
}
