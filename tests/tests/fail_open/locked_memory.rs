//! A container's limit on locked memory is far smaller than the maps. It counts before Linux 5.11.

use aya::util::KernelVersion;
use dnsebpf_tests::*;

/// Starts the binary with the kernel's default limit of 64 KiB, and only these capabilities.
fn spawn_with(rig: &Rig, capabilities: &str, arguments: &[String]) -> Daemon {
    let mut command = rig.command("sh");
    command.args(["-ec", r#"ulimit -l 64; exec "$@""#, "sh", "setpriv"]);
    command.arg(format!("--bounding-set=-all,{capabilities}"));
    command.arg(binary()).args(arguments);
    Daemon::spawn(rig, command)
}

#[test]
fn under_a_containers_limit_it_serves_or_names_the_capability_that_lifts_it() {
    let rig = Rig::new();
    let pod = rig.pod();
    let (serve, doctor) = (Rig::arguments(), vec!["doctor".to_owned()]);
    let mut capabilities = "+net_admin,+sys_admin,+net_bind_service".to_owned();
    if KernelVersion::current().unwrap() < KernelVersion::new(5, 11, 0) {
        for arguments in [&serve, &doctor] {
            let refused = spawn_with(&rig, &capabilities, arguments);
            assert_eq!(refused.wait().code(), Some(1));
            let log = refused.log();
            assert!(log.contains("here 64 KiB: add SYS_RESOURCE"), "{log}");
        }
        rig.assert_answerer(&pod, &CLUSTER_IPS, Answerer::Fallback);
        // These are the chart's default.
        capabilities += ",+sys_resource";
        let examined = spawn_with(&rig, &format!("{capabilities},+bpf,+perfmon"), &doctor);
        assert!(examined.wait().success());
        let (log, verdicts) = (
            examined.log(),
            "sysAdmin would start; userNamespace would not",
        );
        assert!(log.contains(verdicts), "{log}");
    }
    let first = spawn_with(&rig, &capabilities, &serve).ready();
    rig.wait_until_steered(&pod);
    let hooks = rig.ingress_programs(&pod.veth).len();

    // What the first one left counts against its successor's limit too.
    first.kill();
    let _second = spawn_with(&rig, &capabilities, &serve).ready();
    rig.wait_until_steered(&pod);
    rig.assert_answerer(&pod, &STEERED_IPS, Answerer::Daemon);
    assert_eq!(rig.ingress_programs(&pod.veth).len(), hooks);
}
