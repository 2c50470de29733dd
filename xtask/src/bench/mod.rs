//! `cargo xtask bench`: dnsebpf beside other caches, in one sealed node.

mod batch;
mod chart;
mod cpu;
mod generator;
pub mod kubernetes;
mod names;
mod peers;
mod report;
mod rounds;
mod rows;
mod stage;
mod upstream;

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::shell::Run;
use crate::{cargo, setup};
use rounds::Plan;
use rows::Row;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask bench --out docs
  cargo xtask bench hit miss-udp --rounds 3

It measures a release build, or $DNSEBPF_BIN. Keep the machine otherwise idle.")]
pub struct Args {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    #[command(flatten)]
    plan: Plan,
    /// Where to write benchmark.svg and the tables of performance.md
    #[arg(long, default_value = "target")]
    out: PathBuf,
    /// Set on the second run, which is optimised and runs as root
    #[arg(long, hide = true)]
    built: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.built {
        return measure(args);
    }
    setup::run()?;
    fs::create_dir_all(&args.out)?;
    let binary = cargo::binary_under_test("release")?;
    let optimised = cargo::build_one("build", &["--package", "xtask", "--profile", "checked"])?;
    cargo::with_harness(&optimised, &binary)
        .args(env::args_os().skip(1))
        .arg("--built")
        .run()
}

fn measure(args: &Args) -> Result<()> {
    // Each of 250 pods holds several descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let rows = if args.rows.is_empty() {
        Row::value_variants()
    } else {
        &args.rows
    };
    let (mut figures, mut failures) = (Vec::new(), String::new());
    for row in rows {
        let name = row
            .to_possible_value()
            .expect("every row has a name")
            .get_name()
            .to_owned();
        eprintln!("Measuring {name}");
        match row.measure(args.plan) {
            Ok(measured) => figures.extend(measured),
            Err(error) => failures += &format!("\nNot measured: `{name}`: {error:#}\n"),
        }
    }
    let text = format!(
        "{}\n\n{}{failures}",
        conditions(args.plan)?,
        report::markdown(&figures)
    );
    println!("\n{text}");
    write_tables(&args.out.join("performance.md"), &text)?;
    if let Some(svg) = chart::draw(&figures) {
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

fn conditions(
    Plan {
        rounds,
        milliseconds,
    }: Plan,
) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    Ok(format!(
        "Medians of {rounds} interleaved rounds of {milliseconds} ms, on {} cores ({}) and Linux {}.",
        thread::available_parallelism()?,
        model.unwrap_or(env::consts::ARCH),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
    ))
}
