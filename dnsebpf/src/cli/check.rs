//! `dnsebpf check`

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use crate::config;

const EXAMPLES: &str = "\
Exits with 0 if the Corefile is valid, warnings or not, and with 1 if it is not.

Examples:
  dnsebpf check Corefile
  kubectl -n kube-system get configmap node-local-dns -o jsonpath='{.data.Corefile}' | dnsebpf check -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Corefile or a template with __PILLAR__ variables, or - for standard input
    file: PathBuf,
    /// Where relative imports start [default: the file's directory]
    #[arg(long, value_name = "DIR")]
    import_dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (name, text) = if args.file == Path::new("-") {
        ("<stdin>".into(), config::read_text(io::stdin()))
    } else {
        (
            args.file.display().to_string(),
            File::open(&args.file).and_then(config::read_text),
        )
    };
    let text = text.with_context(|| format!("cannot read {name}"))?;
    let directory = args.import_dir.as_deref().or(args.file.parent());
    match config::check(&name, &text, directory.unwrap_or(Path::new(""))) {
        Ok(loaded) => {
            if !loaded.warnings.is_empty() {
                writeln!(io::stderr(), "{}", loaded.warnings)?;
            }
            writeln!(
                io::stdout(),
                "{name}: valid, {}",
                counted(loaded.config.blocks.len(), "server block")
            )?;
            Ok(ExitCode::SUCCESS)
        }
        Err(report) => {
            writeln!(
                io::stderr(),
                "{report}\n{name}: invalid, {}",
                counted(report.error_count(), "error")
            )?;
            Ok(ExitCode::FAILURE)
        }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
