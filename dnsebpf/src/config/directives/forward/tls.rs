//! The `tls` option. `config::tls` reads the files that it names.

use std::path::PathBuf;

use crate::config::directives::args::Args;
use crate::config::inputs::Reach;
use crate::config::report::Parsed;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// The CA certificates to trust. `None` means the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// `tls [CA]` or `tls CERT KEY [CA]`
    pub(in crate::config::directives) fn parse(args: &mut Args) -> Parsed<Self> {
        let mut tls = Self::default();
        if args.words.len() >= 2 {
            tls.identity = Some((pem_file(args)?, pem_file(args)?));
        }
        if !args.words.is_empty() {
            tls.ca = Some(pem_file(args)?);
        }
        Ok(tls)
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let identity = self.identity.iter().flat_map(|(chain, key)| [chain, key]);
        identity.chain(&self.ca)
    }

    /// About how much memory an upstream's copy of the files takes.
    pub(super) fn memory(&self) -> usize {
        let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len() as usize);
        self.paths().map(size).sum()
    }

    /// Tries the certificates and key while loading. A bad file then sets only this source aside,
    /// and its last good version applies.
    pub(super) fn check(&self, args: &Args) {
        // `pem_file` has already reported any missing file.
        if args.cx.facts.inputs.reach > Reach::Nothing
            && self.paths().all(|path| path.is_file())
            && let Err(error) = self.try_files(args.cx.facts.inputs)
        {
            report_bad_file(args, format!("{error:#}"));
        }
    }
}

fn pem_file(args: &mut Args) -> Parsed<PathBuf> {
    let path = args.path("a PEM file")?;
    if let Err(error) = args.cx.facts.inputs.read(&path) {
        report_bad_file(args, format!("cannot read {}: {error}", path.display()));
    }
    Ok(path)
}

fn report_bad_file(args: &Args, message: String) {
    let problem = args.name.problem(message);
    if args.cx.refuses_bad_keys() {
        args.cx.error(problem)
    } else {
        args.cx.warn(problem)
    }
}
