//! Replacing an instance whose maps have another layout.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use aya::maps::{Array, MapData, MapInfo};
use dnsebpf_tests::*;

const PIN_DIR: &str = "/sys/fs/bpf/dnsebpf";
const PODS: usize = 100;

/// Makes the pinned maps those of a layout 0, which has the same names and nothing else in common.
/// The hooks go on running the old programs. Returns the IDs of both sets of maps.
fn give_pins_an_older_layout(root: &Path) -> Vec<u32> {
    let current = fs::read_link(root.join("owner")).unwrap();
    let older = current.to_str().unwrap().replacen("v1-", "v0-", 1);
    fs::rename(root.join(&current), root.join(&older)).unwrap();
    fs::remove_file(root.join("owner")).unwrap();
    symlink(&older, root.join("owner")).unwrap();

    let pins: Vec<_> = fs::read_dir(root.join(older))
        .unwrap()
        .map(|pin| pin.unwrap().path())
        .collect();
    let replace = |pin: &Path| {
        let used = MapInfo::from_pin(pin).unwrap().id();
        fs::remove_file(pin).unwrap();
        Array::<MapData, u64>::create(4096, 0)
            .unwrap()
            .pin(pin)
            .unwrap();
        [used, MapInfo::from_pin(pin).unwrap().id()]
    };
    pins.iter().flat_map(|pin| replace(pin)).collect()
}

#[test]
fn a_change_of_layout_replaces_every_hook_with_no_gap_and_leaves_no_old_map() {
    let rig = Rig::new();
    let pods: Vec<_> = (0..PODS).map(|_| rig.pod()).collect();
    let hosts = |address| {
        rig.configure(&format!(
            "hosts {{\n{address} db.test\nfallthrough\n}}\nforward . {UPSTREAM}"
        ))
    };
    hosts(GATEWAY);
    // An unknown layout's translations cannot be carried over, so a reply that the fallback has in
    // flight at the takeover is lost. With no such replies, every query can be accounted for.
    rig.cluster_dns.go_silent();
    let old = rig.start(&[]);
    assert_eq!(addresses(&pods[0].ask(CLUSTER_IP, "db.test")), [GATEWAY]);
    let load = Load::start(&pods[PODS - 1], LOCAL_IP, 500, |n| {
        format!("{}.test", n / 2)
    });
    load.wait_for_more(100);

    assert!(old.stop().success());
    let old_maps = rig.run(|| give_pins_an_older_layout(PIN_DIR.as_ref()));
    hosts(NODE_IP);
    let new = rig.start(&[]);
    load.wait_for_more(100);
    let report = load.finish();
    let sent_to_fallback = rig.cluster_dns.total();
    assert!(report.answered > 0 && sent_to_fallback > 0, "{report}");
    assert_eq!(report.answered + sent_to_fallback, report.sent, "{report}");

    let hits_before = new.kernel_hits();
    for pod in &pods {
        assert_eq!(addresses(&pod.ask(CLUSTER_IP, "db.test")), [NODE_IP]);
    }
    assert_eq!(new.kernel_hits() - hits_before, PODS as u64 - 1);
    wait_until("the old maps to be freed", || {
        old_maps.iter().all(|&id| MapInfo::from_id(id).is_err())
    });
}
