//! Hosts tables, against a plain list of their entries.

use std::net::IpAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// An address and its names.
type Line = (u8, Vec<&'static str>);

const NAMES: [&str; 6] = ["a", "B", "b", "a.b", "*.b", "*.a.b"];

fn lines() -> impl Strategy<Value = Vec<Line>> {
    vec(
        (0..4_u8, vec(proptest::sample::select(&NAMES[..]), 1..4)),
        0..6,
    )
}

fn ip(host: u8) -> IpAddr {
    [10, 0, 0, host].into()
}

fn text(lines: &[Line]) -> String {
    let line = |(host, names): &Line| format!("{} {}\n", ip(*host), names.join(" "));
    lines.iter().map(line).collect()
}

/// Each entry once, in the order written.
struct Model(Vec<(IpAddr, String)>);

impl Model {
    fn of(lines: &[Line]) -> Self {
        let mut entries = Vec::new();
        for (host, names) in lines {
            for entry in names.iter().map(|name| (ip(*host), name.to_lowercase())) {
                if !entries.contains(&entry) {
                    entries.push(entry);
                }
            }
        }
        Self(entries)
    }

    fn addresses(&self, name: &str) -> Vec<IpAddr> {
        let entries = self.0.iter().filter(|entry| entry.1 == name);
        entries.map(|entry| entry.0).collect()
    }

    fn names(&self, ip: IpAddr) -> Vec<Zone> {
        let entries = self
            .0
            .iter()
            .filter(|it| it.0 == ip && !it.1.starts_with('*'));
        entries.map(|entry| entry.1.parse().unwrap()).collect()
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.0.iter().any(|(_, name)| {
            let [mut ours, mut theirs] = [self, other].map(|model| model.addresses(name));
            ours.sort();
            theirs.sort();
            !theirs.is_empty() && ours != theirs
        })
    }
}

/// The first of `models` that lists a name or an address must answer for it.
fn assert_answers(hosts: &[Hosts], models: &[Model]) {
    for (name, matches) in [
        ("a", &["a"][..]),
        ("b", &["b"]),
        ("c", &[]),
        ("a.b", &["a.b", "*.b"]),
        ("c.a.b", &["*.a.b", "*.b"]),
    ] {
        let listed = |name| models.iter().map(move |model| model.addresses(name));
        let mut expected = matches.iter().copied().flat_map(listed);
        let found = match Listing::find(hosts, &wire(name)) {
            Listing::Addresses { addresses, .. } => Some(addresses.to_vec()),
            _ => None,
        };
        assert_eq!(found, expected.find(|it| !it.is_empty()), "{name}");
    }
    for host in 0..4 {
        let mut expected = models.iter().map(|model| model.names(ip(host)));
        let found = match Listing::find(hosts, &wire(&format!("{host}.0.0.10.in-addr.arpa"))) {
            Listing::Names { names, .. } => Some(names),
            _ => None,
        };
        assert_eq!(found, expected.find(|it| !it.is_empty()), "{host}");
    }
    let count: usize = hosts.iter().map(|hosts| hosts.table.entry_count()).sum();
    assert_eq!(
        count,
        models.iter().map(|model| model.0.len()).sum::<usize>()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_directive_answers_from_its_lines_and_then_its_file(inline in lines(), file in lines()) {
        let files = Files::new();
        files.write("hosts", text(&file));
        let hosts = format!("hosts {} {{\n{}}}", files.path("hosts").display(), text(&inline));
        let loaded = check("Corefile", &in_block(&hosts), &files.path("")).unwrap();
        assert_answers(&loaded.config.blocks[0].hosts, &[Model::of(&[inline, file].concat())]);
    }

    #[test]
    fn the_first_fragment_answers_and_one_that_disagrees_is_set_aside(all in vec(lines(), 1..5)) {
        let texts: Vec<String> = all.iter().map(|lines| text(lines)).collect();
        let fragments: Vec<_> = texts.iter().map(|it| (FragmentKind::Hosts, &**it)).collect();
        let loaded = fragments::apply(&mut Files::new().loader(), &fragments);
        let mut accepted: Vec<Model> = Vec::new();
        for (lines, source) in all.iter().zip(&loaded.sources) {
            let model = Model::of(lines);
            let conflicts = accepted.iter().any(|earlier| model.conflicts_with(earlier));
            assert_eq!(source.error.is_some(), conflicts);
            accepted.extend((!conflicts).then_some(model));
        }
        assert_answers(&loaded.config.blocks[0].hosts, &accepted);
    }
}

#[test]
fn a_file_gives_a_name_its_first_2000_addresses_and_an_address_its_first_100_names() {
    let files = Files::new();
    let lines = (0..2100).map(|n| format!("fd00::{n} many.test\n10.0.0.1 n{n}.test\n"));
    files.write("hosts", String::from_iter(lines));
    let corefile = in_block(&format!("hosts {}", files.path("hosts").display()));
    let loaded = check("Corefile", &corefile, &files.path("")).unwrap();
    let warnings = loaded.warnings.to_string();
    assert!(warnings.contains("`many.test.` has more addresses than the limit of 2000"));
    let find = |name| Listing::find(&loaded.config.blocks[0].hosts, &wire(name));
    let Listing::Addresses { addresses, .. } = find("many.test") else {
        panic!("it is not listed");
    };
    assert_eq!(addresses.last().unwrap().to_string(), "fd00::1999");
    let Listing::Names { names, .. } = find("1.0.0.10.in-addr.arpa") else {
        panic!("it is not listed");
    };
    assert_eq!(names.last().unwrap().to_string(), "n99.test.");
}
