//! The command line, with one file for each subcommand.
//!
//! [`main`] hands a command line that starts with a flag to `node_cache`, which reads node-cache's
//! flags in Go's syntax (`go_flags`). clap parses any other. Both `node_cache` and `run` produce
//! the [`Settings`](crate::config::Settings) with which the daemon starts. The subcommands in
//! `admin` query running daemons, and `output` prints results as tables or JSON. `plugin` offers
//! those subcommands to kubectl.

mod admin;
mod bench;
mod check;
mod completions;
mod doctor;
mod escape;
mod go_flags;
mod hook;
mod node_cache;
mod node_cache_flags;
mod output;
mod plugin;
mod probe;
mod run;
#[cfg(test)]
mod tests;
mod uninstall;
mod wording;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::version::VERSION;

const EXAMPLES: &str = "\
Examples:
  dnsebpf doctor                          Check this node before installing
  dnsebpf run --cluster-dns 10.96.0.10    Cache for this node's pods
  dnsebpf check Corefile                  Validate a Corefile
  dnsebpf status --all-nodes              See every node, through a kubeconfig
  dnsebpf bench --server 169.254.20.10    Measure DNS latency from where you are

In place of node-cache, with its flags (see `dnsebpf -help`):
  dnsebpf -localip 169.254.20.10,10.96.0.10 -conf /etc/Corefile -upstreamsvc kube-dns-upstream";

#[derive(Parser)]
#[command(name = "dnsebpf", version = VERSION, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve DNS on this node
    Run(Box<run::Args>),
    /// Validate a Corefile, with no privileges and no network
    Check(check::Args),
    /// Check whether this node can run the dataplane
    Doctor(doctor::Args),
    /// Measure DNS latency against any server, with no privileges
    Bench(bench::Args),
    /// Check one instance, for kubelet's probes
    Probe(probe::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(subcommand, hide = true)]
    Hook(hook::Command),
    /// Pass one request to the daemon, for a tool on another machine
    #[command(hide = true)]
    Relay(admin::relay::Args),
    /// Remove every hook, pin, interface and route, and restore resolv.conf
    Uninstall(uninstall::Args),
    /// Show the running daemon's pods, upstreams, configuration and problems
    Status(admin::status::Args),
    /// Show the queries that failed, were refused or were slow, by pod, name and cause
    Failures(admin::failures::Args),
    /// Watch the pods and names that are busiest, fail most or are slowest
    Top(admin::top::Args),
    /// Watch queries as they are answered
    Trace(admin::trace::Args),
    /// List or flush cached answers
    Cache(admin::cache::Args),
    /// Show how a name is answered, and by which lines of configuration
    Explain(admin::explain::Args),
    /// Print the configuration in force as a Corefile, with each part's source
    Config(admin::config::Args),
    /// Show what serving would change, on a node that only observes
    Preview(admin::preview::Args),
}

pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (mut command, is_plugin) = (Cli::command(), plugin::is_running_as_one());
    if is_plugin {
        command = plugin::command(&command);
    }
    plugin::put_tool_first(&command, &mut arguments);
    let outcome = if !is_plugin && node_cache::is_its_command_line(&arguments) {
        drop(command);
        node_cache::run(&arguments)
    } else {
        dispatch(parse(command, arguments).unwrap_or_else(|error| error.exit()))
    };
    outcome.unwrap_or_else(|error| {
        if error.is::<output::ReaderGone>() {
            return ExitCode::SUCCESS;
        }
        output::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

fn parse(command: clap::Command, arguments: Vec<OsString>) -> Result<Command, clap::Error> {
    let name = OsString::from(command.get_name());
    let matches = command.try_get_matches_from([name].into_iter().chain(arguments))?;
    Ok(Cli::from_arg_matches(&matches)?.command)
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(*args),
        Command::Check(args) => check::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Probe(args) => probe::run(&args),
        Command::Completions(args) => completions::run(&args),
        Command::Hook(command) => hook::run(&command),
        Command::Relay(args) => admin::relay::run(args),
        Command::Uninstall(args) => uninstall::run(&args),
        Command::Status(args) => admin::status::run(args),
        Command::Failures(args) => admin::failures::run(args),
        Command::Top(args) => admin::top::run(args),
        Command::Trace(args) => admin::trace::run(args),
        Command::Cache(args) => admin::cache::run(args),
        Command::Explain(args) => admin::explain::run(args),
        Command::Config(args) => admin::config::run(args),
        Command::Preview(args) => admin::preview::run(args),
    }
}
