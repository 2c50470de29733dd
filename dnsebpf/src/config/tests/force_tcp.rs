use super::*;

fn load(files: &Files, zones: &str) -> Loaded {
    let settings = Settings {
        cluster_dns: vec!["10.96.0.10".parse().unwrap()],
        ..files.settings()
    };
    let zones = zones.split_whitespace().map(|zone| zone.parse().unwrap());
    let mut loader = Loader::new(settings).forcing_tcp(zones.collect());
    loader.start().unwrap()
}

/// The lines that could take the name, in the block with the longest zone.
fn forwards<'a>(loaded: &'a Loaded, name: &str) -> Vec<&'a Forward> {
    let lines = block_for(loaded, name).forward.iter();
    lines.filter(|it| it.takes(&wire(name))).collect()
}

/// Each case has the zones, and the names that then go over TCP. No name may go elsewhere.
#[track_caller]
fn assert_cases(files: &Files, names: &str, cases: &[(&str, &str)]) {
    let plain = load(files, "");
    let destinations = |loaded, name| {
        let lines = forwards(loaded, name).into_iter();
        Vec::from_iter(lines.map(|it| (upstreams(&it.to), upstreams(&it.fallback))))
    };
    let loads = Vec::from_iter(cases.iter().map(|(zones, _)| load(files, zones)));
    for ((zones, expected), loaded) in cases.iter().zip(&loads) {
        let mut over_tcp = Vec::new();
        for name in names.split(' ') {
            assert_eq!(destinations(loaded, name), destinations(&plain, name));
            if forwards(loaded, name)[0].force_tcp {
                over_tcp.push(name);
            }
        }
        assert_eq!(over_tcp.join(" "), *expected, "{zones}");
    }
}

#[test]
fn each_zone_of_the_built_in_corefile_is_chosen_by_itself() {
    let names = "a.cluster.local 1.10.in-addr.arpa 1.11.in-addr.arpa a.corp.test a.test";
    let cases = [
        ("", ""),
        ("cluster.local", "a.cluster.local"),
        ("in-addr.arpa", "1.10.in-addr.arpa 1.11.in-addr.arpa"),
        (".", "a.corp.test a.test"),
        ("corp.test 10.in-addr.arpa", "1.10.in-addr.arpa a.corp.test"),
        ("corp.test . corp.test", "a.corp.test a.test"),
    ];
    assert_cases(&Files::new(), names, &cases);
}

#[test]
fn a_zone_keeps_its_upstreams_in_any_corefile() {
    let files = Files::new();
    let corefile = "a.test b.test {\n forward . 10.0.0.1\n}
        . {
            forward x.c.test 10.0.0.2
            forward . 10.0.0.3 {\n except y.c.test\n next NXDOMAIN\n}
            forward . 10.0.0.4
        }
        local.test {\n whoami\n}";
    files.write("Corefile", corefile);
    let cases = [
        ("a.test", "a.test"),
        ("c.test", "c.test x.c.test y.c.test"),
        ("y.c.test", "y.c.test"),
    ];
    assert_cases(
        &files,
        "a.test b.test c.test x.c.test y.c.test d.test",
        &cases,
    );

    let warnings = load(&files, "a.test local.test").warnings.to_string();
    assert!(warnings.contains("--force-tcp local.test. has no effect"));
    assert!(!warnings.contains("--force-tcp a.test"), "{warnings}");
}
