//! The lines behind an answer, and what a reload says that it changed.

use std::time::SystemTime;

use FragmentKind::{Import, Override, StubDomains, UpstreamNameservers};

use super::fragments::apply;
use super::round_trip::written;
use super::*;

fn root(loaded: &Loaded) -> &Arc<Block> {
    let mut blocks = loaded.config.blocks.iter();
    blocks.find(|block| block.keys[0].zone.is_root()).unwrap()
}

/// Each as `SOURCE:LINE TEXT`, with no directory.
fn shown(citations: Vec<Citation>) -> String {
    let show = |Citation { source, line, text }| {
        let source = source.rsplit('/').next().unwrap();
        format!("{source}:{} {text}", line.unwrap_or(0))
    };
    Vec::from_iter(citations.into_iter().map(show)).join(" | ")
}

fn hosts_lines(loaded: &Loaded, name: &str) -> String {
    let provenance = &loaded.warnings.provenance;
    shown(provenance.cite_hosts(root(loaded), &wire(name)))
}

fn directive(loaded: &Loaded, name: &str, index: usize) -> String {
    let provenance = &loaded.warnings.provenance;
    shown(provenance.cite_directive(root(loaded), name, index))
}

#[test]
fn a_hosts_answer_is_traced_to_its_very_lines() {
    let files = Files::new();
    let gap = "\n".repeat(600);
    let listed = format!("10.0.0.1 a A\nbad line\n10.0.0.1 a b\n{gap}10.0.0.2 *.w a\n10.0.0.2 c");
    files.write("hosts", listed);
    files.write("more", "\n10.0.0.4 imported");
    let path = files.path("hosts").display().to_string();
    let directives = format!(
        "hosts {path} {{\nfallthrough\n10.0.0.3 x A.\nimport more\n}}\nhosts /dev/null closed"
    );
    files.write("Corefile", in_block(&directives));
    let fragments = [(Import, "# note\n10.0.0.5 f"), (Import, "10.0.0.5 g f")];
    let loaded = apply(&mut files.loader(), &fragments);
    for (name, expected) in [
        (
            "a",
            "Corefile:4 10.0.0.3 x A. | hosts:1 10.0.0.1 a | hosts:604 10.0.0.2 a",
        ),
        ("b", "hosts:3 10.0.0.1 b"),
        ("c", "hosts:605 10.0.0.2 c"),
        ("x.y.w", "hosts:604 10.0.0.2 *.w"),
        ("imported", "more:2 10.0.0.4 imported"),
        ("f", "f0:2 10.0.0.5 f | f1:1 10.0.0.5 f"),
        (
            "1.0.0.10.in-addr.arpa",
            "hosts:1 10.0.0.1 a | hosts:3 10.0.0.1 b",
        ),
        ("5.0.0.10.in-addr.arpa", "f0:2 10.0.0.5 f"),
        ("x.closed", "Corefile:7 hosts /dev/null closed"),
        ("unlisted", ""),
    ] {
        assert_eq!(hosts_lines(&loaded, name), expected);
    }
}

#[test]
fn directives_keep_their_lines_through_a_merge() {
    let files = Files::new();
    let own = "rewrite name a b\nforward . __PILLAR__UPSTREAM__SERVERS__";
    files.write("Corefile", in_block(own));
    let fragments = [
        (Override, "\nrewrite name c d\nforward x 10.0.0.2"),
        (UpstreamNameservers, r#"["10.0.0.8"]"#),
    ];
    let loaded = apply(&mut files.loader(), &fragments);
    assert_eq!(
        directive(&loaded, "rewrite", 0),
        "Corefile:2 rewrite name a b"
    );
    assert_eq!(directive(&loaded, "rewrite", 1), "f0:2 rewrite name c d");
    assert_eq!(directive(&loaded, "forward", 0), "f0:3 forward x 10.0.0.2");
    assert_eq!(
        directive(&loaded, "forward", 1),
        "Corefile:3 forward . 10.0.0.8:53 | f1:1 # upstreamNameservers"
    );
}

#[test]
fn lines_that_only_move_change_no_block() {
    let files = Files::new();
    let [before, after] = ["", "# a comment\n\n"].map(|top| {
        files.write("Corefile", format!("{top}{}", in_block("whoami")));
        let hosts = format!("{top}10.0.0.1 moved.test");
        apply(&mut files.loader(), &[(Import, &hosts)])
    });
    assert!(Arc::ptr_eq(root(&before), root(&after)));
    assert_eq!(directive(&before, "whoami", 0), "Corefile:2 whoami");
    assert_eq!(directive(&after, "whoami", 0), "Corefile:4 whoami");
    assert_eq!(
        hosts_lines(&after, "moved.test"),
        "f0:3 10.0.0.1 moved.test"
    );
}

#[test]
fn sources_that_are_set_aside_are_named() {
    let files = Files::new();
    let mut loader = files.loader();
    apply(&mut loader, &[(Import, "a.test {\nwhoami\n}")]);
    let broken = (Import, "a.test {\n\"bo\ngus\"\n}");
    let text = written(&apply(&mut loader, &[broken, broken]));
    for expected in [
        "# Set aside: f0, and its last good version is shown: f0:2: unknown directive",
        "# Set aside: f1, and no version of it applies: f1:2: unknown directive",
        "# f0:2\n",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    config(&text);
}

#[test]
fn a_reload_names_what_it_changes_and_dates_each_source() {
    let files = Files::new();
    let mut loader = files.loader();
    let (mut applied, mut second) = (Applied::default(), 0);
    let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
    let mut reload = |fragments: &[(FragmentKind, &str)]| {
        let provenance = apply(&mut loader, fragments).warnings.provenance;
        let changes = provenance.changes_since(&applied.provenance);
        applied = applied.followed_by(provenance, at(second));
        second += 1;
        (changes, ["f0", "f1"].map(|name| applied.since(name)))
    };
    reload(&[]);
    let (hosts, block) = ((Import, "10.0.0.1 a"), (Import, "a.test {\nwhoami\n}"));
    let (changes, _) = reload(&[hosts, block]);
    assert_eq!(changes, "added sources f0, f1; added zone a.test:53");

    let hosts = (Import, "10.0.0.2 a");
    let (changes, times) = reload(&[hosts, (Import, "a.test {\nbogus\n}")]);
    assert_eq!(changes, "changed source f0");
    assert_eq!(times, [Some(at(2)), Some(at(1))]);

    let (changes, _) = reload(&[hosts, (Import, "a.test {\nlog\n}")]);
    assert_eq!(changes, "changed source f1; changed zone a.test:53");

    let stubs = Vec::from_iter((100..200).map(|n| format!(r#""z{n}": ["10.0.0.1"]"#)));
    let (changes, times) = reload(&[(StubDomains, &format!("{{{}}}", stubs.join(",")))]);
    assert_eq!(
        changes,
        "changed source f0; removed source f1; \
         added zones z100:53, z101:53, z102:53, z103:53, z104:53 and 95 more; removed zone a.test:53"
    );
    assert_eq!(times, [Some(at(4)), None]);
}
