//! `dnsebpf completions`

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(dnsebpf completions bash)
  dnsebpf completions zsh > ~/.zfunc/_dnsebpf
  dnsebpf completions fish > ~/.config/fish/completions/dnsebpf.fish")]
pub struct Args {
    shell: Shell,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // Generate into a buffer, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Cli::command(),
        "dnsebpf",
        &mut script,
    );
    let script = String::from_utf8(script)?;
    let result = json!({"shell": args.shell.to_string(), "script": script});
    super::output::print(args.json, &result, |_| script)?;
    Ok(ExitCode::SUCCESS)
}
