//! `dnsebpf completions`

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(dnsebpf completions bash)
  dnsebpf completions zsh > ~/.zfunc/_dnsebpf
  dnsebpf completions fish > ~/.config/fish/completions/dnsebpf.fish")]
pub struct Args {
    shell: Shell,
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
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
