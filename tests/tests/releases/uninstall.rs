//! Today's `dnsebpf uninstall` removes what a release has left on the node.

use dnsebpf_tests::*;

#[test]
fn the_node_is_as_it_was_before_the_release_ran() {
    for release in RELEASES {
        let rig = Rig::new();
        let pods = [rig.pod(), rig.bridged_pod()];
        rig.sh("mv /etc/resolv.conf /run/resolvers; ln -s /run/resolvers /etc/resolv.conf");
        let snapshot = || {
            // The empty lock file stays, as it does after the release's own uninstall.
            let others = "stat -c %N /etc/resolv.conf; cat /etc/resolv.conf
                find /var/lib -type f ! -name resolv-conf.lock
                ip link show eth0 | grep -c xdp || true";
            rig.network_snapshot(&pods) + &rig.sh(others)
        };
        let before = snapshot();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            println!("release {release}, {signal}");
            let flags = ["--xdp", "eth0", "--manage-resolv-conf", "/etc/resolv.conf"];
            let daemon = rig.start_binary(&release.binary(), &flags);
            daemon.wait_for_log("now lists");
            rig.assert_answerer(&pods[0], &STEERED_IPS, Answerer::Daemon);
            wait_until("config.json", || snapshot().contains("config.json"));
            daemon.signal(signal);
            daemon.wait();
            assert_ne!(snapshot(), before);

            rig.uninstall();
            wait_until("XDP to be detached", || {
                !rig.ip("link show eth0").contains("xdp")
            });
            assert_eq!(snapshot(), before);
            for pod in &pods {
                rig.assert_answerer(pod, &CLUSTER_IPS, Answerer::Fallback);
            }
        }
    }
}
