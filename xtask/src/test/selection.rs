//! What the arguments of `cargo xtask test` select. Asking for something that runs no test is an error.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::vm::CNI_SUITE;

/// The test binaries that also run on older kernels.
const GUEST_SUITES: &[&str] = &[
    "programs",
    "verifier",
    "steering",
    "fail_open",
    "host_queries",
];

#[derive(clap::Args)]
pub struct Selection {
    /// What to run [default: everything]
    parts: Vec<Part>,
    /// Only these test binaries, such as `steering`, or `dnsebpf` for its unit tests
    #[arg(long = "suite", value_name = "SUITE")]
    suites: Vec<String>,
    /// Only tests whose names contain this
    #[arg(long)]
    pub filter: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Formatting, clippy, the public Rust API, documentation examples, and the embedded eBPF object
    Lint,
    /// Unit and integration tests and the fuzzers' seeds, on this machine's kernel
    Host,
    /// The dataplane's tests on older kernels, in QEMU
    Vm,
}

/// The tests of one test binary that match the filter.
pub struct Listing {
    pub suite: String,
    /// How many of them run. Ignored tests are not counted.
    pub runnable: usize,
    pub ignored: Vec<String>,
}

impl Listing {
    /// Reads the output of `--list`, and of `--list --ignored`.
    pub fn parse(suite: &str, all: &str, ignored: &str) -> Self {
        let ignored = test_names(ignored);
        Self {
            suite: suite.to_owned(),
            runnable: test_names(all).len() - ignored.len(),
            ignored,
        }
    }

    fn belongs_to(&self, part: Part) -> bool {
        match part {
            Part::Lint => false,
            Part::Host => self.suite != CNI_SUITE,
            Part::Vm => self.suite == CNI_SUITE || GUEST_SUITES.contains(&self.suite.as_str()),
        }
    }

    pub fn runs_in(&self, part: Part) -> bool {
        self.runnable > 0 && self.belongs_to(part)
    }
}

/// The names in the output of a test binary's `--list`.
pub fn test_names(list: &str) -> Vec<String> {
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    names.map(String::from).collect()
}

impl Selection {
    pub fn wants(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }

    pub fn wants_suite(&self, name: &str) -> bool {
        let is_chosen = self.suites.is_empty() || self.suites.iter().any(|suite| suite == name);
        is_chosen && self.wants_tests()
    }

    pub fn wants_tests(&self) -> bool {
        self.wants(Part::Host) || self.wants(Part::Vm)
    }

    /// Fails unless the filter, each named suite and each named part all lead to a test that runs.
    /// `listings` are those of the wanted suites.
    pub fn check(&self, listings: &[Listing]) -> Result<()> {
        if !self.wants_tests() {
            ensure!(
                self.suites.is_empty() && self.filter.is_none(),
                "--suite and --filter select no test in `lint`: name `host` or `vm`"
            );
            return Ok(());
        }
        let matching = match &self.filter {
            Some(filter) => format!(" that matches `{filter}`"),
            None => String::new(),
        };
        for name in &self.suites {
            let mut named = listings
                .iter()
                .filter(|found| found.suite == *name)
                .peekable();
            ensure!(named.peek().is_some(), "no test binary is called {name}");
            ensure!(
                named.any(|listing| self.runs(listing)),
                "the chosen parts run no test of {name}{matching}"
            );
        }
        for (part, name) in [(Part::Host, "host"), (Part::Vm, "vm")] {
            if self.parts.contains(&part) {
                ensure!(
                    listings.iter().any(|listing| listing.runs_in(part)),
                    "`{name}` runs no test of the chosen suites{matching}"
                );
            }
        }
        ensure!(
            listings.iter().any(|listing| self.runs(listing)),
            "there is no test to run{matching}"
        );
        Ok(())
    }

    /// Whether the suite belongs to one of the wanted parts.
    pub fn includes(&self, listing: &Listing) -> bool {
        let mut parts = Part::value_variants().iter();
        parts.any(|&part| self.wants(part) && listing.belongs_to(part))
    }

    fn runs(&self, listing: &Listing) -> bool {
        listing.runnable > 0 && self.includes(listing)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        selection: Selection,
    }

    /// Checks `arguments` against a host suite and a guest suite, each with an ignored test.
    fn check(arguments: &str) -> Result<()> {
        let words = ["test"].into_iter().chain(arguments.split_whitespace());
        let selection = Line::parse_from(words).selection;
        let list = |names: &[&str]| -> String {
            let filter = selection.filter.as_deref().unwrap_or_default();
            let matching = names.iter().filter(|name| name.contains(filter));
            matching.map(|name| format!("{name}: test\n")).collect()
        };
        let listings: Vec<_> = [("cache", "expiry"), ("steering", "xdp")]
            .into_iter()
            .filter(|(suite, _)| selection.wants_suite(suite))
            .map(|(suite, test)| Listing::parse(suite, &list(&[test, "slow"]), &list(&["slow"])))
            .collect();
        selection.check(&listings)
    }

    #[test]
    fn arguments_that_select_a_test_are_accepted() {
        for arguments in [
            "",
            "lint",
            "vm",
            "--filter expiry",
            "--suite cache",
            "lint host --suite cache --filter exp",
            "host vm --suite cache --suite steering",
            "vm --filter xdp",
        ] {
            check(arguments).expect(arguments);
        }
    }

    #[test]
    fn arguments_that_select_nothing_are_refused_with_the_reason() {
        for (arguments, reason) in [
            ("--filter typo", "no test to run that matches `typo`"),
            ("--filter slow", "no test to run that matches `slow`"),
            ("--suite typo", "no test binary is called typo"),
            ("--suite cache --filter xdp", "no test of cache that"),
            ("--suite cache --suite steering --filter xdp", "of cache"),
            ("vm --suite cache", "no test of cache"),
            ("vm --filter expiry", "`vm` runs no test"),
            ("host vm --suite cache", "`vm` runs no test"),
            ("lint --filter xdp", "no test in `lint`"),
            ("lint --suite cache", "no test in `lint`"),
        ] {
            let error = check(arguments).expect_err(arguments).to_string();
            assert!(error.contains(reason), "{arguments}: {error}");
        }
    }

    #[test]
    fn the_suite_that_needs_a_guests_kernel_runs_only_there() {
        let listing = Listing::parse(CNI_SUITE, "a: test\n", "");
        assert!(listing.runs_in(Part::Vm) && !listing.runs_in(Part::Host));
    }

    #[test]
    fn ignored_tests_are_named_and_not_counted() {
        let listing = Listing::parse("s", "a: test\nb::c: test\n\n2 tests\n", "b::c: test\n");
        assert_eq!(
            (listing.runnable, listing.ignored),
            (1, vec!["b::c".into()])
        );
    }
}
