//! Credentials, and the thread on which all API traffic runs.

use std::io;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use ::kube::config::{KubeConfigOptions, Kubeconfig};
use ::kube::{Client, Config};
use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};

use crate::config::Tls;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long a watch is renewed, which is how a dead connection is noticed.
pub const WATCH_TIMEOUT: Duration = Duration::from_secs(120);

/// A runtime of its own, so that parsing a long list never delays a query.
pub fn runtime() -> anyhow::Result<&'static Handle> {
    static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("kube".into());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    let runtime = RUNTIME.as_ref();
    runtime.map_err(|error| anyhow!("cannot start the Kubernetes thread: {error}"))
}

/// From `kubeconfig`, or else the pod's service account. `None` if there is neither.
pub fn from_flag_or_pod(kubeconfig: Option<&Path>) -> anyhow::Result<Option<Client>> {
    match kubeconfig {
        Some(path) => from_kubeconfig(path, None).map(Some),
        None => Config::incluster().ok().map(connect).transpose(),
    }
}

pub fn from_kubeconfig(path: &Path, context: Option<String>) -> anyhow::Result<Client> {
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let read = || {
        let loading = Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options);
        // It is async in name only.
        connect(
            loading
                .now_or_never()
                .context("it did not load at once")??,
        )
    };
    read().with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

pub fn from_endpoint(url: &str, tls: &Tls) -> anyhow::Result<Client> {
    let mut config = Config::new(url.parse().with_context(|| format!("endpoint {url}"))?);
    config.root_cert = tls.ca.as_ref().map(|_| Vec::new());
    config.root_cert_file.clone_from(&tls.ca);
    if let Some((certificate, key)) = &tls.identity {
        config.auth_info.client_certificate = Some(certificate.display().to_string());
        config.auth_info.client_key = Some(key.display().to_string());
    }
    connect(config)
}

fn connect(mut config: Config) -> anyhow::Result<Client> {
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(WATCH_TIMEOUT + 2 * CONNECT_TIMEOUT);
    // Each watch backs off by itself, and reports the failure meanwhile.
    config.default_retry = false;
    let _context = runtime()?.enter();
    Ok(Client::try_from(config)?)
}
