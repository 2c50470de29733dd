//! Running suites in the guests.

use std::path::Path;
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, anyhow};

use super::summary::Summary;
use crate::cargo::Executable;
use crate::setup::{kernels, releases};
use crate::vm::{CNI_KERNEL, CNI_SUITE, CORES, Guest};

const IPVS_KERNEL: &str = "6.12";

/// The guests run side by side only if each can have its cores, since their tests check deadlines.
pub fn run(summary: &mut Summary, suites: &[&Executable], binary: &Path, options: &[&str]) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    for kernels in kernels::VERSIONS.chunks((cores / CORES).max(1)) {
        thread::scope(|scope| {
            let mut running = Vec::new();
            for &kernel in kernels {
                let mut suites = suites.to_vec();
                suites.retain(|suite| suite.name != CNI_SUITE || kernel == CNI_KERNEL);
                if suites.is_empty() {
                    continue;
                }
                let ipvs = kernel == IPVS_KERNEL;
                let name = format!("Linux {kernel}{}", if ipvs { " with IPVS" } else { "" });
                if kernels::find(kernel).is_none() {
                    summary.skip(&name, &kernels::how_to_get(kernel));
                    continue;
                }
                let guest = Guest {
                    kernel,
                    ipvs,
                    binary,
                };
                let (console, lines) = mpsc::channel();
                let thread = scope.spawn(move || run_suites(&guest, &suites, options, &console));
                running.push((name, lines, thread));
            }
            // A guest's output waits until the one before it has ended.
            for (name, lines, thread) in running {
                summary.step(&name, || {
                    lines.iter().for_each(|line| println!("{line}"));
                    thread.join().map_err(|_| anyhow!("its thread panicked"))?
                });
            }
        });
    }
}

fn run_suites(
    guest: &Guest,
    suites: &[&Executable],
    options: &[&str],
    console: &mpsc::Sender<String>,
) -> Result<()> {
    if suites.iter().any(|suite| suite.name == CNI_SUITE) {
        releases::build_all()?;
    }
    let command = |suite: &&Executable| {
        let mut words = vec![suite.path.display().to_string(), "--color=never".into()];
        words.extend(options.iter().map(|&option| option.to_owned()));
        words
    };
    let commands = Vec::from_iter(suites.iter().map(command));
    guest.run(&commands, |line| drop(console.send(line)))
}
