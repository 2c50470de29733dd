//! `cargo xtask test`: every check, with a summary that shows failures and skips.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::cargo::{self, Executable, HOST_CRATES, cargo};
use crate::setup::{self, kernels};
use crate::shell::Run;
use crate::vm::Guest;

/// The test binaries that also run on older kernels.
const GUEST_SUITES: &[&str] = &["programs", "verifier", "steering", "fail_open"];
const IPVS_KERNEL: &str = "6.12";
/// Many tests watch deadlines while a daemon, mocks and a load share the cores.
const ONE_AT_A_TIME: &str = "--test-threads=1";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo xtask test
  cargo xtask test lint
  cargo xtask test host --suite steering --filter fragmented
  cargo xtask test vm")]
pub struct Args {
    /// What to run [default: everything]
    parts: Vec<Part>,
    /// Only these test binaries, such as `steering`, or `dnsebpf` for its unit tests
    #[arg(long)]
    suite: Vec<String>,
    /// Only tests whose names contain this
    #[arg(long)]
    filter: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Formatting, clippy, documentation examples, and whether the embedded eBPF object is current
    Lint,
    /// Unit and integration tests on this machine's kernel
    Host,
    /// The dataplane's tests on older kernels, in QEMU
    Vm,
}

#[derive(Default)]
struct Summary {
    lines: Vec<String>,
    failures: usize,
}

pub fn run(args: &Args) -> Result<()> {
    setup::run()?;
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    let mut summary = Summary::default();
    if wants(Part::Lint) {
        lint(&mut summary);
    }
    if wants(Part::Host) || wants(Part::Vm) {
        let binary = cargo::binary_under_test("checked")?;
        let suites = build_suites(&args.suite)?;
        let options: Vec<_> = [ONE_AT_A_TIME]
            .into_iter()
            .chain(args.filter.as_deref())
            .collect();
        if wants(Part::Host) {
            run_on_host(&mut summary, &suites, &binary, &options)?;
        }
        if wants(Part::Vm) {
            run_in_guests(&mut summary, &suites, &binary, &options);
        }
    }
    println!("\n{}", summary.lines.join("\n"));
    ensure!(
        summary.failures == 0,
        "{} of the steps failed",
        summary.failures
    );
    Ok(())
}

fn lint(summary: &mut Summary) {
    summary.step("format", || cargo().args(["fmt", "--all", "--check"]).run());
    summary.step("clippy", || {
        let strict = ["--all-targets", "--locked", "--", "--deny", "warnings"];
        cargo().args(["clippy", "--workspace"]).args(strict).run()
    });
    summary.step("public Rust API", crate::public_api::check);
    summary.step("fuzz targets", || {
        let fuzz = ["--manifest-path", "fuzz/Cargo.toml"];
        cargo().args(["fmt", "--check"]).args(fuzz).run()?;
        // Not every target: the modules that it includes by path bring their unit tests along.
        let strict = ["--bins", "--locked", "--", "--deny", "warnings"];
        cargo().arg("clippy").args(fuzz).args(strict).run()
    });
    summary.step("embedded eBPF object", crate::ebpf::check);
    summary.step("documentation examples", || {
        cargo().args(["test", "--doc"]).args(HOST_CRATES).run()
    });
}

fn build_suites(chosen: &[String]) -> Result<Vec<Executable>> {
    let mut suites = cargo::build("test", &[&HOST_CRATES[..], &["--no-run"]].concat())?;
    suites.retain(|suite| suite.is_test && (chosen.is_empty() || chosen.contains(&suite.name)));
    suites.sort_by(|a, b| a.path.cmp(&b.path));
    for name in chosen {
        ensure!(
            suites.iter().any(|suite| suite.name == *name),
            "no test binary is called {name}"
        );
    }
    Ok(suites)
}

fn run_on_host(
    summary: &mut Summary,
    suites: &[Executable],
    binary: &Path,
    options: &[&str],
) -> Result<()> {
    for suite in suites {
        let command = || {
            let mut command = cargo::with_harness(&suite.path, binary);
            command.current_dir(&suite.package_dir).args(options);
            command
        };
        let list = |flags: &[&str]| {
            command()
                .args(["--list", "--format=terse"])
                .args(flags)
                .read()
        };
        if list(&[])?.is_empty() {
            continue;
        }
        summary.step(&suite.name, || command().run());
        for test in list(&["--ignored"])?.lines() {
            summary.skip(&suite.name, test.trim_end_matches(": test"));
        }
    }
    Ok(())
}

fn run_in_guests(summary: &mut Summary, suites: &[Executable], binary: &Path, options: &[&str]) {
    let command = |suite: &Executable| {
        let options = options
            .iter()
            .chain(&["--color=never"])
            .map(|&option| option.to_owned());
        [suite.path.display().to_string()]
            .into_iter()
            .chain(options)
            .collect()
    };
    let suites = suites
        .iter()
        .filter(|suite| GUEST_SUITES.contains(&suite.name.as_str()));
    let commands: Vec<Vec<String>> = suites.map(command).collect();
    if commands.is_empty() {
        return;
    }
    for kernel in kernels::VERSIONS {
        let ipvs = kernel == IPVS_KERNEL;
        let name = format!("Linux {kernel}{}", if ipvs { " with IPVS" } else { "" });
        match kernels::find(kernel) {
            Some(_) => summary.step(&name, || {
                Guest {
                    kernel,
                    ipvs,
                    binary,
                }
                .run(&commands)
            }),
            None => summary.skip(&name, &kernels::how_to_get(kernel)),
        }
    }
}

impl Summary {
    fn step(&mut self, name: &str, work: impl FnOnce() -> Result<()>) {
        println!("\n==> {name}");
        let start = Instant::now();
        let result = work();
        if let Err(error) = &result {
            eprintln!("error: {error:#}");
            self.failures += 1;
        }
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        self.lines.push(format!(
            "{verdict:<8} {name} ({} s)",
            start.elapsed().as_secs()
        ));
    }

    fn skip(&mut self, name: &str, detail: &str) {
        self.lines.push(format!("SKIPPED  {name}: {detail}"));
    }
}
