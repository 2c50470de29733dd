//! kubectl's flags for reaching a cluster.

use std::env;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::client::AuthError;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::config::parse_duration;
use crate::kube::kubeconfig::{self, Selection, without_userinfo};

pub const HEADING: &str = "As in kubectl";

#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct Access {
    /// The kubeconfig [default: those in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    user: Option<String>,
    /// The API server
    #[arg(short, long, global = true, help_heading = HEADING, value_name = "URL")]
    server: Option<String>,
    /// A bearer token for the API server
    #[arg(long, global = true, help_heading = HEADING)]
    token: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, help_heading = HEADING, value_name = "USER")]
    as_user: Option<String>,
    /// Act as a member of this group; may be repeated
    #[arg(long, global = true, help_heading = HEADING, value_name = "GROUP")]
    as_group: Vec<String>,
    /// Act with this UID
    #[arg(long, global = true, help_heading = HEADING, value_name = "UID")]
    as_uid: Option<String>,
    /// The authority that signed the server's certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, help_heading = HEADING, value_name = "BOOL", hide_possible_values = true,
        num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// Accepted, and not needed
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
}

impl Access {
    pub fn has_flags(&self) -> bool {
        *self != Self::default()
    }

    pub fn has_kubeconfig(&self) -> bool {
        !self.files().is_empty()
    }

    /// Like kubectl, it passes over a file that is missing unless the flag names it.
    fn files(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        let mut paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        paths.retain(|path| path.exists());
        paths
    }

    pub fn config(&self) -> Result<Config> {
        let files = self.files();
        if files.is_empty() && self.server.is_none() {
            // The pod's own cluster need not be the one that is meant.
            for (flag, name) in [
                ("context", &self.context),
                ("cluster", &self.cluster),
                ("user", &self.user),
            ] {
                ensure!(
                    name.is_none(),
                    "there is no kubeconfig for --{flag} to choose from: give --kubeconfig, or set KUBECONFIG"
                );
            }
            let Ok(mut config) = Config::incluster() else {
                bail!("there is no kubeconfig: give --kubeconfig, or set KUBECONFIG");
            };
            self.override_user(&mut config.auth_info);
            return Ok(config);
        }
        let mut merged = Kubeconfig::default();
        for path in files {
            let mut file = kubeconfig::read(&path)
                .with_context(|| format!("cannot use the kubeconfig {}", path.display()))?;
            // kubectl writes an empty one, which must not hide a later file's.
            file.current_context.take_if(|name| name.is_empty());
            merged = merged.merge(file)?;
        }
        self.overridden(merged).context("cannot use the kubeconfig")
    }

    fn overridden(&self, file: Kubeconfig) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        let mut selection = Selection::of(file, &options)?;
        self.override_cluster(&mut selection.cluster);
        self.override_user(&mut selection.user);
        selection.withhold_credentials_from_plain_http();
        let mut config = selection.into_config()?;
        if config.proxy_url.is_none() {
            config.proxy_url = proxy_for(&config.cluster_url, |name| env::var(name).ok())?;
        }
        Ok(config)
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        if let Some(server) = &self.server {
            cluster.server = Some(with_scheme("https", server));
            cluster.tls_server_name = None;
        }
        if self.certificate_authority.is_some() || self.insecure_skip_tls_verify == Some(true) {
            cluster.certificate_authority = self.certificate_authority.clone();
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = None;
        }
        replace(
            &mut cluster.insecure_skip_tls_verify,
            &self.insecure_skip_tls_verify,
        );
        replace(&mut cluster.tls_server_name, &self.tls_server_name);
    }

    fn override_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token = Some(token.as_str().into());
            (user.token_file, user.exec, user.auth_provider) = (None, None, None);
            (user.username, user.password) = (None, None);
        }
        if self.client_certificate.is_some() {
            user.client_certificate = self.client_certificate.clone();
            user.client_certificate_data = None;
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        replace(&mut user.impersonate, &self.as_user);
        replace(&mut user.impersonate_uid, &self.as_uid);
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }
}

/// The `kube` crate's own messages would show a proxy's password, and a plugin's token.
pub async fn client(config: Config) -> Result<Client> {
    Client::try_from(config).map_err(|error| match error {
        kube::Error::ProxyProtocolUnsupported { proxy_url }
        | kube::Error::ProxyProtocolDisabled { proxy_url, .. } => {
            let url = without_userinfo(&proxy_url.to_string());
            anyhow!("the protocol of the proxy `{url}` is not supported")
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            anyhow!("the output of its credential plugin is malformed")
        }
        other => anyhow!("{other}"),
    })
}

fn replace<T: Clone>(setting: &mut Option<T>, flag: &Option<T>) {
    if flag.is_some() {
        setting.clone_from(flag);
    }
}

fn with_scheme(scheme: &str, url: &str) -> String {
    if url.contains("://") {
        url.to_owned()
    } else {
        format!("{scheme}://{url}")
    }
}

/// The proxy that the environment gives for `server`, by Go's rules.
fn proxy_for(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let either_case = |name: &str| {
        let values = [name, &name.to_lowercase()].map(&variable);
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_plain = server.scheme_str() == Some("http");
    let name = if is_plain {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    };
    let Some(proxy) = either_case(name).filter(|_| !is_loopback) else {
        return Ok(None);
    };
    let proxy = with_scheme("http", &proxy);
    let url = proxy.parse().context(format!("${name} is not a URL"))?;
    let exempt = either_case("NO_PROXY").unwrap_or_default();
    let matcher = Matcher::builder().all(proxy).no(exempt).build();
    Ok(matcher.intercept(server).map(|_| url))
}

/// kubectl's syntax, in which a bare number is in seconds.
pub fn request_timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.parse::<u32>().map(|n| Duration::from_secs(n.into()));
    seconds.or_else(|_| parse_duration(text).map_err(|error| error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_chosen_as_go_chooses_it() {
        let proxy = |server: &str| {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy.test:3128".to_owned()),
                "NO_PROXY" => Some(".corp.test,10.0.0.0/8,".to_owned()),
                _ => None,
            };
            proxy_for(&server.parse().unwrap(), variable).unwrap()
        };
        assert_eq!(proxy("https://api.test").unwrap(), "http://proxy.test:3128");
        for direct in ["api.corp.test", "10.1.2.3:6443", "127.0.0.1", "[::1]:6443"] {
            assert_eq!(proxy(&format!("https://{direct}")), None, "{direct}");
        }
    }
}
