//! Making way for CNIs' bandwidth limits on kernels without tcx.
//!
//! To limit what a pod sends, a CNI gives its veth an `ingress` qdisc that leads to an ifb device.
//! That fails if our clsact qdisc is there. The `bandwidth` plugin then fails the pod's start, and
//! Calico lets the pod run with no limit until the pod next changes.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use sha2::{Digest, Sha512};

use super::netlink::Link;

/// How long a new pod is left unhooked on a node where a CNI may need the qdisc first.
pub const HOOK_DELAY: Duration = Duration::from_secs(2);

const PLUGIN_PREFIX: &str = "bwp";
const CALICO_PREFIX: &str = "bwcali";
const CALICO_VETH_PREFIX: &str = "cali";
const MAX_NAME_LEN: usize = 15;

/// Whether the interface shows that a pod may get a limit. The plugin's pod starts again if we were in
/// the way, but Calico tries only once, so under Calico every new pod has to wait.
pub fn foretells_limits(link: &Link) -> bool {
    is_limiter(link) || link.name.starts_with(CALICO_VETH_PREFIX)
}

/// Whether this is the device of some pod's limit.
fn is_limiter(link: &Link) -> bool {
    let is_named_so = link.name.starts_with(PLUGIN_PREFIX) || link.name.starts_with(CALICO_PREFIX);
    link.kind == "ifb" && is_named_so
}

/// Returns the veths for which Calico has made such a device. It does so before it adds the qdisc.
pub fn limited_by_calico(links: &BTreeMap<u32, Link>) -> impl Iterator<Item = u32> {
    let limiters = links.values().filter(|link| is_limiter(link));
    let names: HashSet<_> = limiters.map(|link| link.name.as_str()).collect();
    let is_limited = move |veth: &&Link| {
        !names.is_empty() && names.contains(calicos_limiter_for(&veth.name).as_str())
    };
    links.values().filter(is_limited).map(|veth| veth.index)
}

fn calicos_limiter_for(veth: &str) -> String {
    let digest = Sha512::digest(veth);
    let hex = digest.iter().map(|byte| format!("{byte:02x}"));
    let mut name = CALICO_PREFIX.to_owned() + &hex.take(MAX_NAME_LEN).collect::<String>();
    name.truncate(MAX_NAME_LEN);
    name
}
