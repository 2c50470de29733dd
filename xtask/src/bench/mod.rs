//! `cargo xtask bench`: dnsebpf beside other caches, in one sealed node.

mod answers;
mod api_load;
mod api_objects;
mod batch;
mod chart;
mod contenders;
mod cpu;
mod generator;
pub mod kubernetes;
mod memory;
mod names;
mod peers;
mod report;
mod resolver;
mod rounds;
mod rows;
#[path = "../../../dnsebpf/src/cli/bench/schedule.rs"]
mod schedule;
mod site;
mod testbed;
mod upstream;

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use dnsebpf_tests::Release;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{cargo, setup};
use contenders::Contenders;
use peers::Versions;
use rounds::Plan;
use rows::Row;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask bench --out docs
  cargo xtask bench hit miss-udp --rounds 3
  cargo xtask bench --against-release

It measures a release build, or $DNSEBPF_BIN. Keep the machine otherwise idle.")]
pub struct Args {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    #[command(flatten)]
    plan: Plan,
    /// Also measure the latest release's binary, in the same rounds
    #[arg(long, group = "release")]
    with_release: bool,
    /// Measure only dnsebpf and the latest release [default rows: hit, miss-udp and miss-tcp]
    #[arg(long, group = "release")]
    against_release: bool,
    /// The binary to measure as the release [default: a release build of it, made once]
    #[arg(long, value_name = "FILE", requires = "release")]
    release_binary: Option<PathBuf>,
    /// Where to write benchmark.svg and the tables of performance.md
    #[arg(long, default_value = "target")]
    out: PathBuf,
    /// Set on the second run, which is optimised and runs as root
    #[arg(long, hide = true)]
    built: bool,
}

impl Args {
    fn rows(&self) -> &[Row] {
        if !self.rows.is_empty() {
            &self.rows
        } else if self.against_release {
            &Row::HITS_AND_MISSES
        } else {
            Row::value_variants()
        }
    }

    /// Builds the release's binary, if it takes part and has not been built yet.
    fn contenders(&self) -> Result<Contenders> {
        let release = if let Some(path) = &self.release_binary {
            let found = path.canonicalize();
            Some(found.with_context(|| format!("cannot find {}", path.display()))?)
        } else if self.with_release || self.against_release {
            Some(setup::releases::binary(Release::latest(), "release")?)
        } else {
            None
        };
        Ok(Contenders {
            release,
            with_others: !self.against_release,
        })
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.built {
        return measure(args);
    }
    setup::run()?;
    // No stale program may be measured.
    crate::ebpf::check()?;
    fs::create_dir_all(&args.out)?;
    // This builds the release's binary as the present user, before the run as root needs it.
    args.contenders()?;
    let binary = cargo::binary_under_test("release")?;
    let optimised = cargo::build_one("build", &["--package", "xtask", "--profile", "checked"])?;
    cargo::rerun_as_root(&optimised, &binary)
}

fn measure(args: &Args) -> Result<()> {
    // Each of 250 pods holds several descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let contenders = args.contenders()?;
    let versions = peers::versions(contenders.peers())?;
    let (mut figures, mut failures) = (Vec::new(), String::new());
    for row in args.rows() {
        let name = row
            .to_possible_value()
            .expect("every row has a name")
            .get_name()
            .to_owned();
        eprintln!("Measuring {name}");
        match row.measure(args.plan, &contenders) {
            Ok(measured) => figures.extend(measured),
            Err(error) => failures += &format!("\nNot measured: `{name}`: {error:#}\n"),
        }
    }
    let text = format!(
        "{}\n\n{}{failures}",
        conditions(args, &versions)?,
        report::markdown(&figures, &contenders.servers())
    );
    println!("\n{text}");
    write_tables(&args.out.join("performance.md"), &text)?;
    if let Some(svg) = chart::draw(&figures, &versions) {
        fs::write(args.out.join("benchmark.svg"), svg)?;
    }
    ensure!(failures.is_empty(), "some rows were not measured");
    Ok(())
}

/// Replaces the tables of an existing page, and keeps its prose.
fn write_tables(path: &Path, tables: &str) -> Result<()> {
    const START: &str = "<!-- Written by `cargo xtask bench` -->";
    const END: &str = "<!-- End of its tables -->";
    let page = fs::read_to_string(path).unwrap_or_default();
    let before = page.split(START).next().unwrap_or_default();
    let after = page.split_once(END).map_or("\n", |(_, after)| after);
    Ok(fs::write(
        path,
        format!("{before}{START}\n{tables}\n{END}{after}"),
    )?)
}

/// The sentences above the table, which say how and where it was measured.
fn conditions(args: &Args, versions: &Versions) -> Result<String> {
    let Plan {
        rounds,
        milliseconds,
    } = args.plan;
    let release = if let Some(path) = &args.release_binary {
        format!("\n`{}` was measured as the last release.", path.display())
    } else if args.with_release || args.against_release {
        format!("\nThe last release is {}.", Release::latest())
    } else {
        String::new()
    };
    let named = Vec::from_iter(
        versions
            .iter()
            .map(|(peer, version)| format!("{peer} {version}")),
    );
    let peers = match &named[..] {
        [others @ .., last] => format!(", beside {} and {last}", others.join(", ")),
        [] => String::new(),
    };
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    Ok(format!(
        "Medians of {rounds} interleaved rounds of {milliseconds} ms, on {} cores ({}) and Linux {}{peers}.{release}",
        thread::available_parallelism()?,
        model.unwrap_or(env::consts::ARCH),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
    ))
}
