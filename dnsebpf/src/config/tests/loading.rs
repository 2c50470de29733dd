use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::*;

fn forwarding_to(address: &str) -> String {
    in_block(&format!("forward . {address}"))
}

fn root_upstreams(loaded: &Loaded) -> String {
    upstreams(
        &loaded
            .config
            .blocks
            .last()
            .unwrap()
            .forward
            .last()
            .unwrap()
            .to,
    )
}

#[test]
fn globs_load_in_order_from_the_importing_files_directory() {
    let files = Files::new();
    files.write("Corefile", "import custom*/*.server\n. {\n}");
    files.write("custom-2/b.server", "b.test {\n import inner\n}");
    files.write("custom-2/inner", "whoami");
    files.write("custom-1/a.server", "a.test {\n}");
    files.write("custom-1/.hidden.server", "not a Corefile {");
    files.write("custom-1/empty.server", "");
    fs::write(files.path("custom-1").join(OsStr::from_bytes(b"\xff")), "").unwrap();
    let mut loader = files.loader();
    let zones = |loaded: Loaded| {
        loaded
            .config
            .blocks
            .iter()
            .map(|block| keys(block))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        zones(settled(&mut loader)),
        ["a.test.:53", "b.test.:53", ".:53"]
    );

    files.write("custom-3/c.server", "c.test {\n}");
    fs::remove_file(files.path("custom-1/a.server")).unwrap();
    assert_eq!(
        zones(follow(&mut loader)),
        ["b.test.:53", "c.test.:53", ".:53"]
    );
}

#[test]
fn a_swap_of_the_data_link_is_noticed() {
    let files = Files::new();
    files.write("..1/Corefile", forwarding_to("10.0.0.1"));
    files.write("..2/Corefile", forwarding_to("10.0.0.2"));
    symlink("..1", files.path("..data")).unwrap();
    symlink("..data/Corefile", files.path("Corefile")).unwrap();
    let mut loader = files.loader();
    assert_eq!(root_upstreams(&settled(&mut loader)), "10.0.0.1:53");

    symlink("..2", files.path("..next")).unwrap();
    fs::rename(files.path("..next"), files.path("..data")).unwrap();
    assert_eq!(root_upstreams(&follow(&mut loader)), "10.0.0.2:53");
}

#[test]
fn resolv_conf_is_followed_and_its_last_servers_outlive_it() {
    let files = Files::new();
    files.write("Corefile", forwarding_to("/etc/resolv.conf"));
    let mut loader = files.loader();
    assert_eq!(root_upstreams(&settled(&mut loader)), "198.51.100.1:53");
    files.write("resolv.conf", "nameserver 198.51.100.2\n");
    assert_eq!(root_upstreams(&follow(&mut loader)), "198.51.100.2:53");
    fs::remove_file(files.path("resolv.conf")).unwrap();
    assert_eq!(root_upstreams(&follow(&mut loader)), "198.51.100.2:53");
}

#[test]
fn a_hosts_file_is_followed_unless_reload_is_zero() {
    let files = Files::new();
    let [followed, fixed] =
        ["followed", "fixed"].map(|name| files.path(name).display().to_string());
    files.write(
        "Corefile",
        in_block(&format!(
            "hosts {followed}\nhosts {fixed} {{\n reload 0\n}}"
        )),
    );
    let mut loader = files.loader();
    settled(&mut loader);
    files.write("fixed", "10.0.0.1 a.test");
    std::thread::sleep(2 * inputs::SETTLING_TIME);
    assert!(!loader.changed());

    files.write(
        "followed",
        "10.0.0.2 b.test\nnonsense here\n10.0.0.3 c.test # note\n",
    );
    let loaded = follow(&mut loader);
    assert_eq!(loaded.config.blocks[0].hosts[0].table.entry_count(), 2);
    assert!(
        loaded
            .warnings
            .to_string()
            .contains("followed:2: warning: `nonsense` is not an IP address")
    );
}

#[test]
fn a_broken_corefile_gives_way_to_the_last_good_one_even_after_a_restart() {
    let files = Files::new();
    files.write("Corefile", in_block("import *.part"));
    files.write("out.part", "forward . /etc/resolv.conf");
    let mut loader = files.loader();
    let good = loader.start().unwrap();
    loader.save().unwrap();

    files.write("out.part", "froward . 10.0.0.1");
    let kept = follow(&mut loader);
    assert_eq!(kept.config, good.config);
    assert!(errors(&kept)[0].contains("out.part:1: unknown directive `froward`"));
    loader.save().unwrap();

    files.write("resolv.conf", "nameserver 198.51.100.2\n");
    let mut restarted = files.loader();
    assert_eq!(
        root_upstreams(&restarted.start().unwrap()),
        "198.51.100.2:53"
    );
    settled(&mut restarted);
    files.write("out.part", "forward . 10.0.0.1");
    let mended = follow(&mut restarted);
    assert_eq!(
        (root_upstreams(&mended).as_str(), errors(&mended).len()),
        ("10.0.0.1:53", 0)
    );
}

#[test]
fn a_failed_start_says_that_a_newer_release_wrote_the_saved_state() {
    let files = Files::new();
    files.write("state/config.json", r#"{"version": 99, "state": {}}"#);
    files.write("Corefile", "}");
    let report = files.loader().start().unwrap_err().to_string();
    assert!(
        report.contains("config.json: a newer release wrote it"),
        "{report}"
    );
}

#[test]
fn saved_state_that_cannot_be_read_is_only_a_warning() {
    for state in ["{\"version\": 1, \"sta", "{\"version\": 99, \"state\": {}}"] {
        let files = Files::new();
        files.write("state/config.json", state);
        assert!(
            files
                .loader()
                .start()
                .unwrap()
                .warnings
                .to_string()
                .contains("ignoring the saved configuration")
        );
        files.write("Corefile", "}");
        assert!(
            files
                .loader()
                .start()
                .unwrap_err()
                .to_string()
                .contains("Corefile:1: error: stray")
        );
    }
}

#[test]
fn the_built_in_corefile_keeps_cluster_names_from_the_hosts_resolvers() {
    let files = Files::new();
    files.write(
        "resolv.conf",
        "nameserver 10.96.0.10\nnameserver 198.51.100.1\n",
    );
    for upstream in [UpstreamChoice::Cluster, UpstreamChoice::Host] {
        let settings = Settings {
            upstream,
            cluster_dns: vec!["10.96.0.10".parse().unwrap()],
            ..files.settings()
        };
        let config = Loader::new(settings).start().unwrap().config;
        let name = wire("web.default.svc.cluster.local");
        for block in &config.blocks {
            let forward = block
                .forward
                .iter()
                .find(|forward| forward.from.contains(&name))
                .unwrap();
            assert_eq!(
                (upstreams(&forward.to).as_str(), forward.fallback.len()),
                ("10.96.0.10:53", 0)
            );
        }
        let outside = config.blocks.last().unwrap().forward.last().unwrap();
        let host_resolvers = if upstream == UpstreamChoice::Host {
            &outside.to
        } else {
            &outside.fallback
        };
        assert!(upstreams(host_resolvers).ends_with("198.51.100.1:53"));
        assert_eq!(
            upstreams(&config.cluster_dns_pods.forward[0].to),
            "198.51.100.1:53"
        );
    }
}

#[test]
fn new_cluster_dns_endpoints_keep_the_cache() {
    let files = Files::new();
    let mut loader = files.loader();
    let mut with_endpoint = |endpoint: &str| {
        let service_ips = vec!["10.96.0.10".parse().unwrap()];
        loader.set_cluster(Cluster {
            service_ips,
            endpoints: vec![endpoint.parse().unwrap()],
            ..Cluster::default()
        });
        follow(&mut loader)
    };
    let (old, new) = (
        with_endpoint("10.244.0.2:53"),
        with_endpoint("10.244.0.3:5353"),
    );
    assert_eq!(root_upstreams(&new), "10.244.0.3:5353");
    assert!(
        old.config
            .blocks
            .iter()
            .zip(&new.config.blocks)
            .all(|(old, new)| old.fingerprint == new.fingerprint)
    );
    let Addresses {
        cluster_ips,
        fallback,
        ..
    } = &new.config.addresses;
    assert_eq!(
        format!("{cluster_ips:?} {fallback:?}"),
        "[10.96.0.10] [10.96.0.10]"
    );
}

#[test]
fn the_cluster_zones_target_is_the_fallback_when_no_flag_names_one() {
    let config =
        config("cluster.local {\n forward . 10.233.0.3\n}\n. {\n forward . 198.51.100.1\n}");
    assert_eq!(format!("{:?}", config.addresses.fallback), "[10.233.0.3]");
}

#[test]
fn a_certificate_that_cannot_be_read_is_found_at_load() {
    let files = Files::new();
    files.write(
        "Corefile",
        in_block("forward . tls://10.0.0.1 {\n tls /missing/ca.pem\n}"),
    );
    assert!(
        files
            .loader()
            .start()
            .unwrap_err()
            .summary()
            .contains("Corefile:3: cannot read /missing/ca.pem")
    );
}
