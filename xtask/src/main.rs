//! The project's chores: `cargo xtask --help`.

mod architecture;
mod bench;
mod cargo;
mod demo;
mod dist;
mod ebpf;
mod image;
mod manifests;
mod output;
mod public_api;
mod setup;
mod shell;
mod soak;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests and benchmarks need, on Debian or Ubuntu
    Setup,
    /// Show a miss and a kernel hit in a sealed node
    Demo(demo::Args),
    /// Run the lints and the tests
    Test(test::Args),
    /// Check that whatever was public Rust in a release still has its path
    PublicApi,
    /// Rebuild the eBPF object that the daemon embeds
    BuildEbpf(ebpf::Args),
    /// Measure dnsebpf beside other DNS caches
    Bench(bench::Args),
    /// Measure memory and sync time against a real API server, beside CoreDNS
    BenchKubernetes(bench::kubernetes::Args),
    /// Put a sealed node through a seeded mix of faults, and check every reply
    Soak(soak::Args),
    /// Run a command on another kernel, in QEMU
    Vm(vm::Args),
    /// Write a release: binaries, image, chart, manifests, checksums and SBOM
    Dist(dist::Args),
    /// Write an OCI image that holds the static binary alone
    Image(image::Args),
    /// Render the plain manifests in deploy/ from the Helm chart
    Manifests,
}

fn main() -> ExitCode {
    if let Err(error) = run(Task::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Setup => setup::run(),
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
        Task::PublicApi => public_api::check(),
        Task::BuildEbpf(args) => ebpf::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::BenchKubernetes(args) => bench::kubernetes::run(&args),
        Task::Soak(args) => soak::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Image(args) => image::run(args),
        Task::Manifests => manifests::run(),
    }
}
