//! `cargo xtask test`: every check, with a summary that shows failures and skips.

mod background;
mod guests;
mod lints;
mod plan;
mod selection;
mod summary;

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cargo::{self, Executable, HOST_CRATES};
use crate::dist::testing;
use crate::setup::{self, Needs, releases};
use crate::shell::Run;
use crate::vm::CNI_SUITE;
use background::BackgroundLints;
use plan::Part;
use selection::{Listing, Selection};
use summary::Summary;

/// The cargo profile of the binary that the tests drive.
const PROFILE: &str = "checked";
/// Tests run one at a time, because many check deadlines while a daemon, mocks and a load share the cores.
const ONE_AT_A_TIME: &str = "--test-threads=1";
/// These run last, since the lints build the releases meanwhile.
const SUITES_THAT_RUN_RELEASES: [&str; 4] = ["cluster", "cni", "kubernetes", "releases"];
/// The fuzz targets are a workspace of their own, with one test binary.
const FUZZ_WORKSPACE: [&str; 2] = ["--manifest-path", "fuzz/Cargo.toml"];
const FUZZ_SUITE: &str = "fuzz_seeds";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask test
  cargo xtask test lint
  cargo xtask test host --suite steering --filter fragmented
  cargo xtask test vm
  cargo xtask test platforms
  cargo xtask test --guest 6.12 --suite steering

Arguments that select no test are an error. With CI=true, so is a skipped test, unless its
guest's kernel cannot run it.")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

pub fn run(Args { selection }: &Args) -> Result<()> {
    let needs = needs(selection);
    setup::check(needs)?;
    setup::install_tools()?;
    if needs.lints {
        setup::for_lints()?;
    }
    let filter = selection.filter.as_deref();
    let executables = build_suites(selection)?;
    let listings = executables
        .iter()
        .map(|suite| list_tests(suite, filter))
        .collect::<Result<Vec<_>>>()?;
    selection.check(&listings)?;
    let suites = Vec::from_iter(executables.iter().zip(&listings));

    let mut summary = Summary::from_environment();
    if !selection.wants_tests() {
        lints::run(&mut summary);
    } else {
        let binary = cargo::binary_under_test(PROFILE)?;
        let guests = guests::prepare(&mut summary, selection, &suites, &binary);
        let lints = selection.wants(Part::Lint).then(BackgroundLints::start);
        let lints = lints.transpose()?;
        let options: Vec<_> = [ONE_AT_A_TIME].into_iter().chain(filter).collect();
        for (suite, listing) in suites {
            if selection.runs_on_host(listing) {
                run_on_host(&mut summary, suite, listing, &binary, &options);
            }
        }
        guests::run(&mut summary, &guests);
        if let Some(lints) = lints {
            summary.step("lints", || lints.finish());
        }
    }
    for listing in &listings {
        for test in selection.skipped(listing) {
            summary.skip(&listing.suite, test);
        }
    }
    summary.finish()
}

fn needs(selection: &Selection) -> Needs {
    let mut run_releases = SUITES_THAT_RUN_RELEASES.iter().chain([&CNI_SUITE]);
    Needs {
        root: selection.wants_tests(),
        lints: selection.wants(Part::Lint),
        releases: run_releases.any(|suite| selection.wants_suite(suite)),
        release_readers: selection.wants(Part::Platforms) && selection.wants_suite(testing::SUITE),
    }
}

fn build_suites(selection: &Selection) -> Result<Vec<Executable>> {
    let mut suites = Vec::new();
    if selection.wants_tests() {
        suites = cargo::build("test", &[&HOST_CRATES[..], &["--no-run"]].concat())?;
    }
    if selection.wants(Part::Host) && selection.wants_suite(FUZZ_SUITE) {
        let only_seeds = ["--test", FUZZ_SUITE, "--locked", "--no-run"];
        suites.extend(cargo::build(
            "test",
            &[&FUZZ_WORKSPACE[..], &only_seeds].concat(),
        )?);
    }
    suites.retain(|suite| suite.is_test && selection.wants_suite(&suite.name));
    suites.sort_by_key(|suite| (runs_releases(suite), suite.path.clone()));
    Ok(suites)
}

fn runs_releases(suite: &Executable) -> bool {
    SUITES_THAT_RUN_RELEASES.contains(&suite.name.as_str())
}

fn list_tests(suite: &Executable, filter: Option<&str>) -> Result<Listing> {
    let list = |flags: &[&str]| {
        let mut command = Command::new(&suite.path);
        command.arg("--list").args(flags).args(filter).read()
    };
    Ok(Listing::parse(
        &suite.name,
        &list(&[])?,
        &list(&["--ignored"])?,
    ))
}

fn run_on_host(
    summary: &mut Summary,
    suite: &Executable,
    listing: &Listing,
    binary: &Path,
    options: &[&str],
) {
    summary.step(&suite.name, || {
        if runs_releases(suite) {
            releases::build_all()?;
        }
        if suite.name == testing::SUITE {
            testing::prepare(&listing.runnable, PROFILE)?;
        }
        cargo::with_harness(&suite.path, binary)
            .current_dir(&suite.package_dir)
            .args(options)
            .run()
    });
}
