//! What the chart renders from its values.

use std::fs;

use dnsebpf_tests::chart::objects;
use dnsebpf_tests::*;
use serde_json::{Value, json};

use crate::assert_succeeds;

const EVERY_OPTION: &str = "podMonitor.enabled=true,podMonitor.labels.release=monitoring,\
    alerts.enabled=true,vpa.enabled=true,hostResolvConf.manage=true,\
    hostResolvConf.kubeletResolvConf=/etc/resolv.kubelet.conf,\
    hostResolvConf.searchDomains=true,rbac.kubernetesDirective=true,privileges=userNamespace,\
    localIPs={169.254.20.11,fd30::1},dnsService=dns/coredns,importNamespaces={tenant},\
    upstream=host,networkPolicy=ignore,metricsPort=9999,log.format=json,corefile=. {\n whoami\n},\
    extraArgs={--memory-limit=64Mi},securityContext.seLinuxOptions.type=super_t,maxSurge=2,\
    clusterDomain=cluster.local,nodeSelector.dns=cached,socketBalancer=off,\
    importSelector=team=dns,forceTCP={cluster.local,.}";
const AFFINITY: &str = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.\
    nodeSelectorTerms[0].matchExpressions[0]";

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    let is_wanted = |o: &&Value| o["kind"] == kind && o["metadata"]["name"] == "dnsebpf";
    objects.iter().filter(is_wanted).collect()
}

#[track_caller]
fn pod_spec<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let is_wanted = |o: &&Value| o["kind"] == kind && o["metadata"]["name"] == name;
    &objects.iter().find(is_wanted).unwrap()["spec"]["template"]["spec"]
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let mut variables = container["env"].as_array()?.iter();
    variables.find(|variable| variable["name"] == name)?["value"].as_str()
}

fn container(objects: &[Value]) -> &Value {
    &pod_spec(objects, "DaemonSet", "dnsebpf")["containers"][0]
}

#[test]
fn the_plain_manifests_are_current() {
    for (path, expected) in chart::manifests().unwrap() {
        let is_current = fs::read_to_string(&path).unwrap() == expected;
        assert!(
            is_current,
            "{} is stale: run `cargo xtask manifests`",
            path.display()
        );
        let has_image = expected.contains(&format!("image: {}\n", oci::DEFAULT_IMAGE));
        assert_eq!(has_image, expected.contains("containers:"));
        assert!(!expected.contains("helm.sh"));
    }
}

#[test]
fn node_caches_account_gets_the_daemons_rights_under_other_names() {
    let objects = objects("nodeCache.serviceAccount=nodelocaldns,rbac.kubernetesDirective=true");
    let granted = |kind: &str| {
        let is_wanted = |o: &&Value| o["metadata"]["name"] == "dnsebpf-node-cache";
        let mut found = objects.iter().filter(is_wanted);
        found.find(|o| o["kind"] == kind).unwrap()
    };
    let rules = |role: &Value| role["rules"].as_array().unwrap().clone();
    assert_eq!(
        rules(granted("ClusterRole")),
        rules(of_kind(&objects, "ClusterRole")[0])
    );
    // With node-cache's command line, the daemon uses neither of these.
    let mut in_namespace = rules(of_kind(&objects, "Role")[0]);
    in_namespace.retain(|it| it["resources"][0] != "configmaps" && it["resources"][0] != "events");
    assert_eq!(rules(granted("Role")), in_namespace);
    for binding in ["ClusterRoleBinding", "RoleBinding"].map(granted) {
        assert_eq!(binding["subjects"][0]["name"], "nodelocaldns");
    }
}

#[test]
fn the_chart_lints_clean() {
    let mut lint = std::process::Command::new(tool("helm"));
    assert_succeeds(
        lint.args(["lint", "--strict", "--set", EVERY_OPTION])
            .arg(chart::directory()),
    );
}

#[test]
fn defaults_ask_for_little() {
    let objects = objects("uninstall.hook=true");
    let container = container(&objects);
    assert_eq!(
        container["securityContext"]["capabilities"],
        json!({"drop": ["ALL"], "add": ["NET_ADMIN", "SYS_ADMIN", "NET_BIND_SERVICE", "SYS_RESOURCE"]})
    );
    let context = &container["securityContext"];
    assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault");
    // Naming the default profile would keep the pod off nodes that have no AppArmor.
    assert_eq!(context["appArmorProfile"], Value::Null);
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(container["ports"], Value::Null);
    assert!(!container["args"].to_string().contains("--cluster-domain"));
    assert!(!container["volumeMounts"].to_string().contains("/etc"));
    for kind in [
        "PodMonitor",
        "PrometheusRule",
        "VerticalPodAutoscaler",
        "ConfigMap",
    ] {
        assert!(of_kind(&objects, kind).is_empty(), "{kind}");
    }
    assert!(
        !of_kind(&objects, "ClusterRole")[0]
            .to_string()
            .contains("services")
    );
}

#[test]
fn every_option_takes_effect() {
    let objects = objects(EVERY_OPTION);
    let only = |kind| of_kind(&objects, kind)[0];
    assert_eq!(
        only("PodMonitor")["metadata"]["labels"]["release"],
        "monitoring"
    );
    assert!(only("PodMonitor")["spec"].to_string().contains("$1:9999"));
    assert_eq!(
        only("PrometheusRule")["spec"]["groups"][0]["name"],
        "dnsebpf"
    );
    assert_eq!(
        only("VerticalPodAutoscaler")["spec"]["targetRef"]["name"],
        "dnsebpf"
    );
    assert_eq!(only("ConfigMap")["data"]["Corefile"], ". {\n whoami\n}");
    assert!(only("ClusterRole").to_string().contains("endpointslices"));
    let grants = |role: &Value| {
        let rules = role["rules"].as_array().unwrap().iter();
        let resources: Vec<_> = rules
            .map(|rule| rule["resources"][0].as_str().unwrap())
            .collect();
        format!(
            "{} {}",
            role["metadata"]["namespace"].as_str().unwrap(),
            resources.join(" ")
        )
    };
    assert_eq!(
        of_kind(&objects, "Role")
            .into_iter()
            .map(grants)
            .collect::<Vec<_>>(),
        [
            "kube-system configmaps events",
            "tenant configmaps events",
            "dns services endpointslices"
        ]
    );
    let context = &container(&objects)["securityContext"];
    assert_eq!(
        context["seLinuxOptions"],
        json!({"type": "super_t", "level": "s0"})
    );
    assert_eq!(
        context["capabilities"]["add"],
        json!(["NET_ADMIN", "BPF", "PERFMON"])
    );
    assert_eq!(context["seccompProfile"]["type"], "Unconfined");

    // The binary takes every flag that the chart can give it.
    let args = container(&objects)["args"].as_array().unwrap().iter();
    let mut args: Vec<_> = args.map(|arg| arg.as_str().unwrap()).collect();
    assert!(args.contains(&"--local-ip=169.254.20.11,fd30::1"));
    assert!(args.contains(&"--kubelet-resolv-conf=/etc/resolv.kubelet.conf"));
    assert!(args.contains(&"--cluster-domain=cluster.local"));
    assert!(args.contains(&"--socket-balancer=off"));
    assert!(args.contains(&"--import-selector=team=dns"));
    assert!(args.contains(&"--force-tcp=cluster.local,."));
    args.push("--manage-resolv-conf=/etc/resolv.conf");
    let node = Node::new();
    let daemon = node.daemon(&args);
    daemon.metrics_at("127.0.0.1:9999");
}

/// An upgrade with `--reuse-values` has none of the values that were added since, as with `null`.
#[test]
fn the_mount_and_the_selinux_label_can_be_turned_off() {
    let label = json!({"type": "spc_t", "level": "s0"});
    for (values, mounts, label) in [
        ("uninstall.hook=true", true, &label),
        ("mountBPFFS=false", false, &label),
        ("privileges=userNamespace", false, &label),
        ("privileges=userNamespace,mountBPFFS=true", true, &label),
        (
            "securityContext.capabilities.add={NET_ADMIN,BPF,PERFMON}",
            false,
            &label,
        ),
        ("mountBPFFS=null,seLinuxOptions=null", false, &Value::Null),
    ] {
        let objects = objects(values);
        let pod = pod_spec(&objects, "DaemonSet", "dnsebpf");
        for sign in ["mount-bpffs", r#""privileged""#, r#""/proc""#] {
            assert_eq!(pod.to_string().contains(sign), mounts, "{values}: {sign}");
        }
        assert!(!pod.to_string().contains("mountPropagation"));
        let clean_up = &pod_spec(&objects, "DaemonSet", "dnsebpf-uninstall")["initContainers"][0];
        for container in [container(&objects), clean_up] {
            assert_eq!(&container["securityContext"]["seLinuxOptions"], label);
        }
    }
}

#[test]
fn a_list_of_capabilities_gets_the_seccomp_profile_under_which_it_can_start() {
    for (added, profile) in [
        ("NET_ADMIN,BPF,PERFMON,SYS_RESOURCE", "Unconfined"),
        ("NET_ADMIN,SYS_ADMIN,SYS_RESOURCE", "RuntimeDefault"),
    ] {
        let objects = objects(&format!("securityContext.capabilities.add={{{added}}}"));
        let context = &container(&objects)["securityContext"];
        assert_eq!(context["seccompProfile"]["type"], profile, "{added}");
    }
}

#[test]
fn managing_the_host_lifts_the_apparmor_profile_unless_a_user_namespace_is_needed() {
    for (privileges, profile) in [
        ("sysAdmin", json!("Unconfined")),
        ("userNamespace", Value::Null),
    ] {
        let objects = objects(&format!(
            "hostResolvConf.manage=true,privileges={privileges}"
        ));
        let context = &container(&objects)["securityContext"];
        assert_eq!(context["appArmorProfile"]["type"], profile, "{privileges}");
    }
}

#[test]
fn a_security_context_may_have_no_capabilities() {
    let values = "securityContext.privileged=true,securityContext.capabilities=null";
    assert_eq!(
        container(&objects(values))["securityContext"]["privileged"],
        true
    );
}

#[test]
fn selectors_reach_the_daemon_as_they_are_written_with_the_right_that_they_need() {
    let objects = objects(r"namespaceSelector=!old,podSelector=app in (a\,b),networkPolicy=ignore");
    let args = container(&objects)["args"].as_array().unwrap();
    assert!(args.contains(&json!("--namespace-selector=!old")));
    assert!(args.contains(&json!("--pod-selector=app in (a,b)")));
    let role = of_kind(&objects, "ClusterRole")[0].to_string();
    assert!(role.contains(r#"["namespaces"]"#), "{role}");
}

#[test]
fn only_observe_mode_is_a_flag() {
    for (values, observes) in [
        ("mode=observe", true),
        ("mode=serve", false),
        ("mode=null", false),
    ] {
        let objects = objects(values);
        let args = container(&objects)["args"].as_array().unwrap();
        assert_eq!(
            args.contains(&"--mode=observe".into()),
            observes,
            "{values}"
        );
    }
}

#[test]
fn reading_ahead_is_on_unless_it_is_turned_off() {
    for (values, is_off) in [
        ("readAhead=true", false),
        ("readAhead=false", true),
        ("readAhead=null", false),
    ] {
        let objects = objects(values);
        let args = container(&objects)["args"].as_array().unwrap();
        assert_eq!(
            args.contains(&"--read-ahead=off".into()),
            is_off,
            "{values}"
        );
    }
}

#[test]
fn the_cgroup_is_named_and_mounted_only_for_the_hosts_queries() {
    for (values, is_mounted, is_off) in [
        ("hostQueries.enabled=true", true, false),
        ("hostQueries.cgroup=", false, false),
        ("hostQueries.enabled=false", false, true),
        ("hostQueries=null", false, false),
    ] {
        let objects = objects(values);
        let pod = pod_spec(&objects, "DaemonSet", "dnsebpf");
        let has = |list: &Value, item: Value| list.as_array().unwrap().contains(&item);
        let (args, mounts) = (
            &container(&objects)["args"],
            &container(&objects)["volumeMounts"],
        );
        let mount = json!({"name": "cgroup", "mountPath": "/host/cgroup", "readOnly": true});
        let found = [
            has(args, json!("--cgroup=/host/cgroup")),
            has(mounts, mount),
            pod["volumes"].to_string().contains("/sys/fs/cgroup"),
        ];
        assert_eq!(found, [is_mounted; 3], "{values}");
        assert_eq!(has(args, json!("--host-queries=off")), is_off, "{values}");
    }
}

#[test]
fn the_clean_up_reaches_nodes_that_the_release_does_not_select() {
    let linux = json!({"kubernetes.io/os": "linux"});
    for values in [
        "nodeSelector.dns=cached",
        "tolerations[0].key=dns,tolerations[0].operator=Exists",
        &format!("{AFFINITY}.key=dns,{AFFINITY}.operator=Exists"),
    ] {
        let objects = objects(values);
        let [daemon, selected, all] = ["dnsebpf", "dnsebpf-uninstall", "dnsebpf-uninstall-all"]
            .map(|name| pod_spec(&objects, "DaemonSet", name));
        for (field, everywhere) in [
            ("nodeSelector", &linux),
            ("tolerations", &json!([{"operator": "Exists"}])),
            ("affinity", &Value::Null),
        ] {
            assert_eq!(selected[field], daemon[field], "{values}");
            assert_eq!(&all[field], everywhere, "{values}");
        }

        let job = pod_spec(&objects, "Job", "dnsebpf-uninstall");
        let awaited = variable(&job["containers"][0], "DNSEBPF_BEST_EFFORT");
        assert_eq!(awaited, Some("dnsebpf-uninstall-all"));
        assert_eq!(job["nodeSelector"], linux);
        let affinity = job["affinity"].to_string();
        assert!(!affinity.contains("required"), "{affinity}");
        let prefers_the_label = affinity.contains(r#""key":"dns""#);
        assert_eq!(prefers_the_label, !values.starts_with("tolerations"));
    }
    // One DaemonSet is enough for a release that selects every node.
    let objects = objects("uninstall.hook=true");
    let job = pod_spec(&objects, "Job", "dnsebpf-uninstall");
    assert_eq!(variable(&job["containers"][0], "DNSEBPF_BEST_EFFORT"), None);
    let daemon_sets = objects.iter().filter(|o| o["kind"] == "DaemonSet");
    assert_eq!(daemon_sets.count(), 2);
}

#[test]
fn the_clean_up_spares_other_releases_unless_told_not_to() {
    let own = Some("kube-system/dnsebpf");
    for (any_release, expected) in [(false, own), (true, None)] {
        let objects = objects(&format!(
            "nodeSelector.dns=cached,uninstall.anyRelease={any_release}"
        ));
        assert_eq!(variable(container(&objects), "DNSEBPF_INSTALLATION"), own);
        for name in ["dnsebpf-uninstall", "dnsebpf-uninstall-all"] {
            let clean_up = &pod_spec(&objects, "DaemonSet", name)["initContainers"][0];
            assert_eq!(variable(clean_up, "DNSEBPF_INSTALLATION"), expected);
        }
    }
}

#[test]
fn the_clean_up_mounts_what_a_daemon_that_managed_resolv_conf_had() {
    let mounts = |pod: &Value, containers: &str| {
        let volumes = pod["volumes"].as_array().unwrap();
        let mounts = pod[containers][0]["volumeMounts"].as_array().unwrap();
        let with_volume = |path: &str| {
            let mount = mounts.iter().find(|mount| mount["mountPath"] == path)?;
            let volume = volumes.iter().find(|v| v["name"] == mount["name"])?;
            Some((mount.clone(), volume.clone()))
        };
        ["/host/etc", "/host/run"].map(with_volume)
    };
    let managing = objects("hostResolvConf.manage=true");
    let needed = mounts(pod_spec(&managing, "DaemonSet", "dnsebpf"), "containers");
    assert!(needed.iter().all(Option::is_some));
    for (values, expected) in [
        ("hostResolvConf.manage=true", &needed),
        ("uninstall.now=true,uninstall.anyRelease=true", &needed),
        ("uninstall.now=true", &[None, None]),
    ] {
        let objects = objects(values);
        let clean_up = pod_spec(&objects, "DaemonSet", "dnsebpf-uninstall");
        assert_eq!(&mounts(clean_up, "initContainers"), expected, "{values}");
    }
}

#[test]
fn the_schema_refuses_mistakes() {
    for (values, named) in [
        ("podmonitor.enabled=true", "podmonitor"),
        ("upstream=cloud", "upstream"),
        ("localIPs={localhost}", "localIPs"),
        ("dnsService=kube-dns", "dnsService"),
        ("podSelector.app=web", "podSelector"),
        ("forceTCP={a..test}", "forceTCP"),
        ("maxSurge=0", "maxSurge"),
        ("seLinuxOptions.levle=s0", "seLinuxOptions"),
        ("rbac.otherPolicyKinds={policies}", "otherPolicyKinds"),
        ("metricsPort=70000", "metricsPort"),
    ] {
        let error = chart::render(values).unwrap_err().to_string();
        assert!(error.contains("schema") && error.contains(named), "{error}");
    }
}
