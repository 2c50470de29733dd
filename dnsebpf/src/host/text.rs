//! The text of a managed resolv.conf. [`original_of`] undoes [`render`] exactly, so the original
//! can be recovered from the file even if the backup is lost.

use std::net::IpAddr;

use crate::config::resolv_conf::{self, Keyword};

const BEGIN: &[u8] = resolv_conf::MANAGED_HEADER.as_bytes();
const END: &[u8] = b"# END dnsebpf\n";
/// The prefix that comments out an original line which one of ours replaces.
const DISABLED: &[u8] = b"#dnsebpf# ";

/// What is added to the host's settings.
#[derive(Clone, Debug)]
pub struct Additions {
    pub cache: IpAddr,
    pub cluster_domain: String,
    /// Search domains. They go after the host's own, so that no short name changes its meaning.
    pub search: Vec<String>,
}

/// Makes the managed text: a block of our lines, and then the original's.
pub fn render(original: &[u8], additions: &Additions) -> Vec<u8> {
    let mut ours = format!("nameserver {}\n", additions.cache);
    if !additions.search.is_empty() {
        let mut search = lines(original).rev().find_map(search).unwrap_or_default();
        search.retain(|domain| domain != "." && !additions.search.contains(domain));
        search.extend(additions.search.iter().cloned());
        ours += &format!("search {}\n", search.join(" "));
    }
    // With `rotate`, libc would often ask the outside resolver for cluster names.
    let mut kept_options: Vec<_> = lines(original).filter_map(options).flatten().collect();
    let rotates = kept_options.iter().any(|option| option == "rotate");
    kept_options.retain(|option| option != "rotate");
    if rotates && !kept_options.is_empty() {
        ours += &format!("options {}\n", kept_options.join(" "));
    }
    with_block(original, &ours, |line| {
        nameserver(line) == Some(additions.cache)
            || (!additions.search.is_empty() && search(line).is_some())
            || (rotates && options(line).is_some())
    })
}

/// A managed text in which only systemd-resolved's stub is in force.
pub fn stub_only(original: &[u8]) -> Vec<u8> {
    with_block(original, "nameserver 127.0.0.53\n", |_| true)
}

fn with_block(original: &[u8], ours: &str, is_superseded: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut managed = [BEGIN, ours.as_bytes(), END].concat();
    for line in lines(original) {
        // A line that already has the prefix gets a second one, since `original_of` removes one.
        if is_superseded(line) || line.starts_with(DISABLED) {
            managed.extend(DISABLED);
        }
        managed.extend(line);
    }
    managed
}

/// The address that a managed text has added.
pub fn cache_in(managed: &[u8]) -> Option<IpAddr> {
    let mut block = lines(managed).skip_while(|line| *line != BEGIN);
    block.nth(1).and_then(nameserver)
}

/// The text without our changes, or `None` if it is not a managed file.
pub fn original_of(text: &[u8]) -> Option<Vec<u8>> {
    let lines: Vec<_> = lines(text).collect();
    let begin = lines.iter().position(|line| *line == BEGIN)?;
    let end = begin + lines[begin..].iter().position(|line| *line == END)?;
    let kept = lines[..begin].iter().chain(&lines[end + 1..]);
    let restored = kept.flat_map(|line| line.strip_prefix(DISABLED).unwrap_or(line));
    Some(restored.copied().collect())
}

pub fn nameservers(text: &[u8]) -> impl Iterator<Item = IpAddr> {
    lines(text).filter_map(nameserver)
}

/// Whether this is an address of systemd-resolved's stub resolver.
pub fn is_stub(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(ip) if matches!(ip.octets(), [127, 0, 0, 53 | 54]))
}

fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn nameserver(line: &[u8]) -> Option<IpAddr> {
    let listed = resolv_conf::nameservers(&String::from_utf8_lossy(line));
    listed.first().map(|server| server.ip())
}

fn search(line: &[u8]) -> Option<Vec<String>> {
    arguments(line, Keyword::Search)
}

fn options(line: &[u8]) -> Option<Vec<String>> {
    arguments(line, Keyword::Options)
}

/// The file stays in bytes so that it can be restored exactly. A line is decoded only to be read.
fn arguments(line: &[u8], keyword: Keyword) -> Option<Vec<String>> {
    let line = String::from_utf8_lossy(line);
    let words = resolv_conf::arguments(line.trim_start_matches('\u{feff}'), keyword)?;
    Some(words.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn additions(search: &[&str]) -> Additions {
        Additions {
            cache: [169, 254, 20, 10].into(),
            cluster_domain: "c.test".into(),
            search: search.iter().map(|domain| domain.to_string()).collect(),
        }
    }

    fn active_lines(managed: Vec<u8>) -> Vec<String> {
        let text = String::from_utf8(managed).unwrap();
        let active = text.lines().filter(|line| !line.starts_with('#'));
        active.map(str::to_owned).collect()
    }

    #[test]
    fn the_cache_comes_first_and_once() {
        let original = b"nameserver 192.0.2.1\nnameserver 169.254.20.10\noptions ndots:2";
        assert_eq!(
            active_lines(render(original, &additions(&[]))),
            [
                "nameserver 169.254.20.10",
                "nameserver 192.0.2.1",
                "options ndots:2"
            ]
        );
    }

    #[test]
    fn cluster_domains_follow_the_search_list_in_force() {
        let original = b"domain old.test\r\nSEARCH a.test b.test # office\r\n";
        assert_eq!(
            active_lines(render(original, &additions(&["svc.c.test"])))[1..],
            ["search a.test b.test svc.c.test"]
        );
    }

    #[test]
    fn rotation_is_turned_off_and_the_other_options_keep_their_order() {
        let original = b"options ndots:2 rotate\nnameserver 192.0.2.1\noptions ndots:3\n";
        assert_eq!(
            active_lines(render(original, &additions(&[])))[1..],
            ["options ndots:2 ndots:3", "nameserver 192.0.2.1"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn rendering_is_undone_exactly(pieces in prop::collection::vec(prop_oneof![
            prop::sample::select(vec![
                BEGIN, END, DISABLED, b"\n", b"search a.test", b"nameserver 127.0.0.53\n",
                b"options rotate edns0\n",
            ]).prop_map(<[u8]>::to_vec),
            prop::collection::vec(any::<u8>(), 0..8),
        ], 0..12)) {
            let original = pieces.concat();
            for managed in [render(&original, &additions(&["c.test"])), stub_only(&original)] {
                prop_assert_eq!(original_of(&managed), Some(original.clone()));
            }
        }
    }
}
