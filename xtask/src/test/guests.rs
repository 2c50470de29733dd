//! Running suites in the guests. They run side by side, since each keeps less than one core busy.

use std::path::Path;
use std::thread;

use anyhow::anyhow;

use super::summary::Summary;
use crate::cargo::Executable;
use crate::setup::{kernels, releases};
use crate::vm::{CNI_KERNEL, CNI_SUITE, Guest};

const IPVS_KERNEL: &str = "6.12";

pub fn run(summary: &mut Summary, suites: &[&Executable], binary: &Path, options: &[&str]) {
    let command = |suite: &&Executable| -> Vec<String> {
        let options = options.iter().chain(&["--color=never"]);
        let program = suite.path.display().to_string();
        (std::iter::once(program).chain(options.map(|&option| option.to_owned()))).collect()
    };
    thread::scope(|scope| {
        let mut running = Vec::new();
        for kernel in kernels::VERSIONS {
            let runs_here = |suite: &&&Executable| suite.name != CNI_SUITE || kernel == CNI_KERNEL;
            let commands: Vec<_> = suites.iter().filter(runs_here).map(command).collect();
            if commands.is_empty() {
                continue;
            }
            let ipvs = kernel == IPVS_KERNEL;
            let name = format!("Linux {kernel}{}", if ipvs { " with IPVS" } else { "" });
            if kernels::find(kernel).is_none() {
                summary.skip(&name, &kernels::how_to_get(kernel));
                continue;
            }
            let (console, lines) = std::sync::mpsc::channel();
            let guest = scope.spawn(move || {
                if kernel == CNI_KERNEL {
                    releases::build_all()?;
                }
                let guest = Guest {
                    kernel,
                    ipvs,
                    binary,
                };
                guest.run(&commands, |line| drop(console.send(line)))
            });
            running.push((name, lines, guest));
        }
        // A guest's output waits until the one before it has ended.
        for (name, lines, guest) in running {
            summary.step(&name, || {
                lines.iter().for_each(|line| println!("{line}"));
                guest.join().map_err(|_| anyhow!("its thread panicked"))?
            });
        }
    });
}
