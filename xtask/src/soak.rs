//! `cargo xtask soak`: the options of the soak test, which is in the tests' library.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use dnsebpf_tests::soak::{self, Fault};

use crate::{cargo, setup};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask soak
  cargo xtask soak --seed 7 --duration 2m kill upgrade

It tests a build in the `checked` profile, or $DNSEBPF_BIN.")]
pub struct Args {
    /// The faults to draw from [default: all]
    faults: Vec<Fault>,
    /// How long to run, such as 90s, 20m or 2h
    #[arg(long, default_value = "20m", value_parser = parse_duration)]
    duration: Duration,
    /// With the same duration and faults, a seed repeats a run's plan [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Set on the second run, as root, once the binary is built
    #[arg(long, hide = true)]
    built: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.built {
        return soak(args);
    }
    setup::for_sealed_node()?;
    let binary = cargo::binary_under_test("checked")?;
    cargo::rerun_as_root(&env::current_exe()?, &binary)
}

fn soak(args: &Args) -> Result<()> {
    let seed = args.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let faults = match &args.faults[..] {
        [] => Fault::value_variants(),
        chosen => chosen,
    };
    println!("Seed {seed}, for {} s", args.duration.as_secs());
    let report = soak::run(seed, args.duration, faults);
    println!("\n{report}");
    ensure!(
        report.broken.is_empty(),
        "a promise was broken; `--seed {seed}` repeats the plan"
    );
    println!("Every promise was kept.");
    Ok(())
}

fn parse_duration(text: &str) -> Result<Duration> {
    let in_unit = |(unit, seconds): (char, u64)| {
        let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Duration::from_secs(u64::from(count) * seconds))
    };
    let units = [('s', 1), ('m', 60), ('h', 3600)];
    let duration = units.into_iter().find_map(in_unit);
    duration
        .filter(|duration| (Duration::from_secs(1)..=Duration::from_hours(24)).contains(duration))
        .context("expected a time from 1s to 24h, such as 90s or 20m")
}
