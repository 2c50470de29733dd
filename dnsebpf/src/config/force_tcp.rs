//! `--force-tcp`. It applies to the merged blocks, so it never changes where a name goes.

use super::servers::Servers;
use super::{Block, Forward, Key, Zone, Zones};

/// Has the names of `key`'s zone forwarded over TCP, but for those that a narrower block takes.
/// Returns whether any `forward` takes one of them.
pub(super) fn apply(servers: &mut Servers, key: &Key) -> bool {
    let mut is_forwarded = false;
    for position in servers.serving(key) {
        is_forwarded |= apply_to_block(&mut servers.list[position].block, &key.zone);
    }
    is_forwarded
}

fn apply_to_block(block: &mut Block, zone: &Zone) -> bool {
    let takes_only_the_zone = block.keys.iter().all(|key| zone.contains(key.zone.wire()));
    let mut is_forwarded = false;
    for mut forward in std::mem::take(&mut block.forward) {
        let shared = shared_zones(&forward, zone);
        is_forwarded |= !shared.0.is_empty();
        if takes_only_the_zone || shared == forward.from {
            forward.force_tcp = true;
        } else if !shared.0.is_empty() && !forward.force_tcp {
            block.forward.push(Forward {
                from: shared,
                force_tcp: true,
                ..forward.clone()
            });
            // Or `next` would pass the zone's queries on to this line.
            forward.except.0.push(zone.clone());
        }
        block.forward.push(forward);
    }
    is_forwarded
}

/// The part of `zone` that the line takes.
fn shared_zones(forward: &Forward, zone: &Zone) -> Zones {
    let mut shared = forward.from.clone();
    if shared.contains(zone.wire()) {
        shared.0 = vec![zone.clone()];
    }
    (shared.0).retain(|it| zone.contains(it.wire()) && !forward.except.contains(it.wire()));
    shared
}
