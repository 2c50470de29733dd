//! The version, help and completions, `dnsebpf probe`, and the `--json` of the smaller commands.

use dnsebpf_tests::*;

use crate::finish;

const SUBCOMMANDS: [&str; 15] = [
    "run",
    "check",
    "status",
    "failures",
    "top",
    "trace",
    "cache",
    "explain",
    "config",
    "preview",
    "bench",
    "doctor",
    "probe",
    "uninstall",
    "completions",
];

#[test]
fn the_version_is_the_package_s() {
    let version = finish(Namespace::sealed().dnsebpf(&["--version"]));
    assert_eq!(
        version.stdout,
        concat!("dnsebpf ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[test]
fn help_lists_every_subcommand_and_each_has_examples() {
    let namespace = Namespace::sealed();
    let overview = finish(namespace.dnsebpf(&["--help"])).stdout;
    assert!(overview.contains("Examples:"), "{overview}");
    for name in SUBCOMMANDS {
        assert!(
            overview.contains(&format!("\n  {name} ")),
            "{name}: {overview}"
        );
        let help = finish(namespace.dnsebpf(&[name, "--help"])).stdout;
        let examples = help
            .split_once("Example")
            .map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("dnsebpf {name}")), "{help}");
    }
}

#[test]
fn bash_completes_subcommands_and_flags() {
    let namespace = Namespace::sealed();
    let script = finish(namespace.dnsebpf(&["completions", "bash"])).stdout;
    namespace.write("/run/completions", script);
    let complete = |words: &str| {
        let mut bash = namespace.command("bash");
        bash.arg("-c").arg(format!(
            "source /run/completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _dnsebpf dnsebpf ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        ));
        finish(bash).stdout
    };
    assert_eq!(complete("dnsebpf doc"), "doctor\n");
    assert_eq!(complete("dnsebpf bench --work"), "--workload\n");
    for shell in ["zsh", "fish"] {
        let script = finish(namespace.dnsebpf(&["completions", shell])).stdout;
        assert!(script.contains("workload"), "{shell}");
    }
}

#[test]
fn a_probe_reaches_its_own_instance_alone() {
    let node = Node::new();
    let _cluster_dns = node.cluster_dns();
    let cluster_ip = CLUSTER_IP.to_string();
    let start = |socket| {
        node.daemon(&[
            "run",
            "--cluster-dns",
            &cluster_ip,
            "--probe-socket",
            socket,
        ])
    };
    let passes = |socket| {
        let probe = finish(node.dnsebpf(&["probe", "ready", "--probe-socket", socket]));
        probe.code == Some(0)
    };
    let old = start("/run/old");
    assert!(passes("/run/old") && !passes("/run/new"));
    let new = start("/run/new");
    old.stop();
    assert!(!passes("/run/old") && passes("/run/new"));
    new.freeze();
    assert!(!passes("/run/new"));
    // A restarted container finds its predecessor's socket file.
    new.kill();
    let _restarted = start("/run/new");
    assert!(passes("/run/new"));
}

#[test]
fn check_probe_and_uninstall_print_json() {
    let node = Node::new();
    let json = |words: &str| {
        let words = Vec::from_iter(words.split(' ').chain(["--json"]));
        let output = finish(node.dnsebpf(&words));
        let value: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
        (output.code.unwrap(), value)
    };
    node.write("/run/Corefile", ". {\ncahce\n}\n");
    let (code, report) = json("check /run/Corefile");
    assert!(code == 1 && report["valid"] == false, "{report}");
    assert!(
        report["errors"][0]
            .as_str()
            .unwrap()
            .starts_with("/run/Corefile:2: ")
    );

    let _cluster_dns = node.cluster_dns();
    let cluster_dns = format!("--cluster-dns={CLUSTER_IP}");
    let daemon = node.daemon(&["run", &cluster_dns, "--probe-socket=/run/probe"]);
    let (code, probe) = json("probe live --probe-socket=/run/probe");
    assert!(code == 0 && probe["passed"] == true, "{probe}");
    daemon.stop();
    let (code, report) = json("uninstall");
    assert!(code == 0 && report["removed"][0].is_string(), "{report}");
}
