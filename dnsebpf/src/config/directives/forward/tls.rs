//! The `tls` option, and the PEM files that it names.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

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
            && let Err(error) = self.client_config()
        {
            report_bad_file(args, format!("{error:#}"));
        }
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds anywhere"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let roots = match &self.ca {
            Some(file) => roots(certificates(file)?)?,
            None => system_roots()?,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((chain, key_file)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_file(key_file)
            .with_context(|| format!("cannot read a key from {}", key_file.display()))?;
        builder
            .with_client_auth_cert(certificates(chain)?, key)
            .with_context(|| format!("cannot use the key in {}", key_file.display()))
    }
}

fn pem_file(args: &mut Args) -> Parsed<PathBuf> {
    let path = args.path("a PEM file")?;
    if let Err(error) = args.cx.facts.inputs.read(&path) {
        report_bad_file(args, format!("cannot read {}: {error}", path.display()));
    }
    Ok(path)
}

/// Reports an error, except in two cases that get a warning. `dnsebpf check` may run on a machine
/// that lacks the node's keys. And a last good version must load, because there is no older one and
/// its other upstreams still work.
fn report_bad_file(args: &Args, message: String) {
    let problem = args.name.problem(message);
    if args.cx.facts.inputs.reach == Reach::Node && !args.cx.is_last_good {
        args.cx.error(problem)
    } else {
        args.cx.warn(problem)
    }
}

/// Reading the system's certificates is slow, so the first successful result is cached.
fn system_roots() -> Result<Arc<RootCertStore>> {
    static FOUND: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found.clone());
    }
    let found = roots(rustls_native_certs::load_native_certs().certs)?;
    Ok(FOUND.get_or_init(|| found).clone())
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(
        !roots.is_empty(),
        "there is no CA certificate to trust: mount /etc/ssl/certs, or name a file with `tls CA`"
    );
    Ok(roots.into())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate", file.display());
    Ok(found)
}
