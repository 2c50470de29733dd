//! What a release is called, and where it comes from.

use std::collections::BTreeMap;
use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use dnsebpf_tests::{oci, workspace_dir};

use crate::shell::{Run, git};

pub const LICENCE: &str = env!("CARGO_PKG_LICENSE");
pub const DESCRIPTION: &str =
    "A node-local DNS dataplane for Kubernetes that answers cache hits in the kernel";

/// The version is also the value of a Kubernetes label.
const LONGEST_VERSION: usize = 63;
/// Container runtimes take 255 characters, of which `/dnsebpf` needs 8.
const LONGEST_REGISTRY: usize = 247;

pub struct Release {
    pub registry: String,
    pub version: String,
    pub source_url: Option<String>,
    /// The commit, if the source is in git.
    pub revision: Option<String>,
    /// In RFC 3339's form. It is never the clock's time, which would differ from run to run.
    pub created: String,
}

impl Release {
    pub fn new(registry: &str, version: &str, source_url: Option<&str>) -> Result<Self> {
        let seconds = env::var("SOURCE_DATE_EPOCH").ok();
        let seconds = seconds.or_else(|| ask_git(&["log", "--max-count=1", "--format=%ct"]));
        let seconds: u32 = (seconds.as_deref().unwrap_or("0").parse())
            .context("SOURCE_DATE_EPOCH must be a number of seconds since 1970")?;
        let created = Command::new("date")
            .args(["--utc", &format!("--date=@{seconds}"), "+%FT%TZ"])
            .read()?;
        Ok(Self {
            registry: registry.to_owned(),
            version: version.to_owned(),
            source_url: source_url.map(String::from),
            revision: ask_git(&[
                "describe",
                "--always",
                "--dirty",
                "--abbrev=40",
                "--exclude=*",
            ]),
            created: created.trim().to_owned(),
        })
    }

    pub fn repository(&self) -> String {
        format!("{}/dnsebpf", self.registry)
    }

    pub fn image(&self) -> String {
        format!("{}:{}", self.repository(), self.version)
    }

    /// The name of one of its files, such as `dnsebpf-1.2.3.tgz` for `.tgz`.
    pub fn file_name(&self, ending: &str) -> String {
        format!("dnsebpf-{}{ending}", self.version)
    }

    /// The image's labels, with the names that the OCI image specification gives them.
    pub fn labels(&self) -> BTreeMap<String, String> {
        let known = [
            ("description", Some(DESCRIPTION)),
            ("licenses", Some(LICENCE)),
            ("revision", self.revision.as_deref()),
            ("source", self.source_url.as_deref()),
            ("title", Some("dnsebpf")),
            ("version", Some(self.version.as_str())),
        ];
        let label = |(key, value): (&str, Option<&str>)| {
            Some((format!("org.opencontainers.image.{key}"), value?.to_owned()))
        };
        let created = (oci::CREATED.to_owned(), self.created.clone());
        (known.into_iter().filter_map(label).chain([created])).collect()
    }
}

/// Returns nothing if the source is not in git, as when it came in an archive.
fn ask_git(args: &[&str]) -> Option<String> {
    let output = git(workspace_dir()).args(args).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim().to_owned())
}

/// Accepts a semantic version that can also be an image's tag and a label's value.
pub fn parse_version(text: &str) -> Result<String> {
    ensure!(!text.starts_with(['v', 'V']), "leave out the leading v");
    ensure!(!text.contains('+'), "an image's tag cannot contain +");
    let (numbers, pre_release) = match text.split_once('-') {
        Some((numbers, pre_release)) => (numbers, Some(pre_release)),
        None => (text, None),
    };
    let is_number = |word: &str| word.parse::<u64>().is_ok_and(|n| n.to_string() == word);
    let is_name = |word: &str| {
        word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            && word.contains(|c: char| !c.is_ascii_digit())
    };
    let mut suffixes = pre_release.into_iter().flat_map(|text| text.split('.'));
    ensure!(
        numbers.split('.').count() == 3
            && numbers.split('.').all(is_number)
            && suffixes.all(|word| is_number(word) || is_name(word)),
        "Helm needs a semantic version, such as 1.2.3 or 1.2.3-rc.1"
    );
    ensure!(
        text.len() <= LONGEST_VERSION && !text.ends_with('-'),
        "a Kubernetes label has at most {LONGEST_VERSION} characters, and ends in a letter or digit"
    );
    Ok(text.to_owned())
}

/// Accepts `HOST[:PORT][/PATH]`, as it stands at the start of an image's name.
pub fn parse_registry(text: &str) -> Result<String> {
    ensure!(!text.contains("://"), "leave out the scheme");
    ensure!(
        text == text.to_lowercase(),
        "an image's name must be in lower case"
    );
    ensure!(
        text.len() <= LONGEST_REGISTRY,
        "it has over {LONGEST_REGISTRY} characters"
    );
    let text = text.strip_suffix('/').unwrap_or(text);
    let mut parts = text.split('/');
    let authority = parts.next().unwrap_or_default();
    let (host, port) = authority.split_once(':').unwrap_or((authority, "443"));
    // Runtimes take any other first word for a path in their default registry.
    let looks_like_a_host = authority.contains(['.', ':']) || host == "localhost";
    ensure!(
        looks_like_a_host
            && host.split('.').all(|label| is_joined_by(label, &[]))
            && !port.starts_with('+')
            && port.parse::<u16>().is_ok_and(|port| port > 0),
        "it must start with HOST or HOST:PORT, as in registry.example.com/team"
    );
    for part in parts {
        ensure!(
            is_joined_by(part, &[".", "_", "__"]),
            "{part:?} cannot be part of an image's name"
        );
    }
    Ok(text.to_owned())
}

/// Whether `text` is runs of letters and digits, with hyphens or one of `separators` between them.
fn is_joined_by(text: &str, separators: &[&str]) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_allowed = |gap: &str| gap.chars().all(|c| c == '-') || separators.contains(&gap);
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_allowed)
}

pub fn parse_url(text: &str) -> Result<String> {
    let rest = ["https://", "http://"].map(|scheme| text.strip_prefix(scheme));
    let rest = rest.into_iter().flatten().next().unwrap_or_default();
    ensure!(
        !rest.is_empty() && rest.chars().all(|c| c.is_ascii_graphic()),
        "it must be a URL, such as https://example.com/team/dnsebpf"
    );
    let authority = rest.split('/').next().unwrap_or_default();
    ensure!(
        !authority.contains('@'),
        "the image would publish the user name and password in it"
    );
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_refuses(parse: fn(&str) -> Result<String>, texts: &[&str], reason: &str) {
        for text in texts {
            let error = parse(text).expect_err(text).to_string();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }

    #[test]
    fn a_version_suits_helm_a_tag_and_a_label() {
        for version in ["0.0.0", "10.20.30", "1.2.3-rc.1", "1.2.3-0a.x-y.0"] {
            assert_eq!(parse_version(version).unwrap(), version);
        }
        assert_refuses(parse_version, &["v1.2.3"], "leading v");
        assert_refuses(parse_version, &["1.2.3+build", "+1.2.3"], "contain +");
        let malformed = ["", "latest", "1.2", "1.2.3.4", "01.2.3", "1.2.3 "];
        assert_refuses(parse_version, &malformed, "semantic");
        let bad_suffixes = ["1.2.3-", "1.2.3-rc..1", "1.2.3-01", "1.2.3-a/b"];
        assert_refuses(parse_version, &bad_suffixes, "semantic");
        let long = format!("1.2.3-{}", "a".repeat(58));
        assert_refuses(parse_version, &[&long, "1.2.3-rc-"], "label");
    }

    #[test]
    fn a_registry_is_a_host_and_a_path() {
        for registry in ["localhost", "r:5000", "10.0.0.1/a", "r.test/a_b/c--d.e"] {
            assert_eq!(parse_registry(registry).unwrap(), registry);
        }
        assert_eq!(parse_registry("r.test/a/").unwrap(), "r.test/a");
        assert_refuses(parse_registry, &["oci://r.test"], "scheme");
        assert_refuses(parse_registry, &["r.test/Team"], "lower case");
        let hostless = ["", "team", "/team", "r..test", "r.test:", "r.test:70000"];
        assert_refuses(parse_registry, &hostless, "HOST");
        let bad_paths = ["r.test//a", "r.test/a:1", "r.test/a..b", "r.test/-a"];
        assert_refuses(parse_registry, &bad_paths, "cannot be part");
        assert_refuses(parse_registry, &[&"r.test/a".repeat(40)], "characters");
    }

    #[test]
    fn a_source_is_a_url_with_no_secret() {
        assert!(parse_url("https://example.com/a@b").is_ok());
        assert_refuses(parse_url, &["example.com", "https://", "http://a b"], "URL");
        assert_refuses(parse_url, &["https://me:secret@example.com"], "password");
    }
}
