//! `--force-tcp`. It applies to the merged blocks, so it never changes where a name goes.

use super::provenance::{Lines, Place};
use super::servers::{Server, Servers};
use super::{Forward, Key, Zone, Zones};

/// Has the names of `key`'s zone forwarded over TCP, but for those that a narrower block takes.
/// Returns whether any `forward` takes one of them.
pub(super) fn apply(servers: &mut Servers, key: &Key) -> bool {
    let mut is_forwarded = false;
    for position in servers.serving(key) {
        is_forwarded |= apply_to_block(&mut servers.list[position], &key.zone);
    }
    is_forwarded
}

fn apply_to_block(Server { block, outline, .. }: &mut Server, zone: &Zone) -> bool {
    let takes_only_the_zone = block.keys.iter().all(|key| zone.contains(key.zone.wire()));
    let mut is_forwarded = false;
    let add_option = |lines: &mut Lines, text: &str| {
        lines.push(Place::of_flag("--force-tcp"), true, text);
    };
    let forwards = std::mem::take(&mut block.forward).into_iter();
    for (mut forward, mut lines) in forwards.zip(std::mem::take(&mut outline.forwards)) {
        let shared = shared_zones(&forward, zone);
        is_forwarded |= !shared.0.is_empty();
        if takes_only_the_zone || shared == forward.from {
            if !std::mem::replace(&mut forward.force_tcp, true) {
                add_option(&mut lines, "force_tcp");
            }
        } else if !shared.0.is_empty() && !forward.force_tcp {
            // A line of a Corefile names one zone.
            for part in shared.0 {
                let mut narrowed = lines.forwarding(&part);
                add_option(&mut narrowed, "force_tcp");
                outline.forwards.push(narrowed);
                block.forward.push(Forward {
                    from: Zones(vec![part]),
                    force_tcp: true,
                    ..forward.clone()
                });
            }
            // Or `next` would pass the zone's queries on to this line.
            forward.except.0.push(zone.clone());
            add_option(&mut lines, &format!("except {zone}"));
        }
        block.forward.push(forward);
        outline.forwards.push(lines);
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
