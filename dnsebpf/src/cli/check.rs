//! `dnsebpf check`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;

use super::output;
use super::wording::counted;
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
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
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
    let checked = config::check(&name, &text, directory.unwrap_or(Path::new("")));
    let (report, blocks) = match &checked {
        Ok(loaded) => (&loaded.warnings, Some(loaded.config.blocks.len())),
        Err(report) => (report, None),
    };
    if !args.json && !report.is_empty() {
        output::note(report);
    }
    let result = json!({
        "file": name,
        "valid": checked.is_ok(),
        "server_blocks": blocks,
        "errors": Vec::from_iter(report.errors()),
        "warnings": Vec::from_iter(report.warnings()),
    });
    output::print(args.json, &result, |_| match blocks {
        Some(blocks) => format!("{name}: valid, {}\n", counted(blocks, "server block")),
        None => {
            let errors = counted(report.error_count(), "error");
            output::note(format_args!("{name}: invalid, {errors}"));
            String::new()
        }
    })?;
    Ok(ExitCode::from(u8::from(checked.is_err())))
}
