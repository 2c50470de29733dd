//! From a kubeconfig to a client's settings.
//!
//! The `kube` crate's own loader also reads the proxy variables, and fails on a `NO_PROXY` that Go
//! accepts, such as one that ends in a comma. That must not stop a daemon, which uses no proxy.

use std::path::Path;

use ::kube::Config;
use ::kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::ByteString;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The parser's own message quotes the lines around a mistake, which may hold credentials.
pub fn read(path: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => anyhow!(
                "it is malformed at line {}, column {}",
                at.line(),
                at.column()
            ),
            None => anyhow!("it is malformed"),
        },
        other => other.into(),
    })
}

/// A URL as an error may show it. It need not be a valid one.
pub fn without_userinfo(url: &str) -> String {
    let Some((before, host)) = url.rsplit_once('@') else {
        return url.to_owned();
    };
    match before.split_once("://") {
        Some((scheme, _)) if !scheme.contains(':') => format!("{scheme}://{host}"),
        _ => host.to_owned(),
    }
}

/// The parts of a kubeconfig that are in use. What it does not give is empty.
pub struct Selection {
    pub cluster: Cluster,
    pub user: AuthInfo,
    pub namespace: Option<String>,
}

impl Selection {
    pub fn of(file: Kubeconfig, options: &KubeConfigOptions) -> Result<Self> {
        let missing = |kind: &str, name: &str| format!("there is no {kind} `{name}`");
        let name = options.context.clone().or(file.current_context);
        let context = match name.filter(|name| !name.is_empty()) {
            Some(name) => {
                let found = file.contexts.into_iter().find(|it| it.name == name);
                found.context(missing("context", &name))?.context
            }
            None => None,
        };
        let context = context.unwrap_or_default();

        let name = options.cluster.as_ref().unwrap_or(&context.cluster);
        let cluster = file.clusters.into_iter().find(|it| it.name == *name);
        ensure!(
            cluster.is_some() || name.is_empty(),
            missing("cluster", name)
        );

        let name = options.user.as_ref().or(context.user.as_ref());
        let user = (file.auth_infos.into_iter()).find(|it| Some(&it.name) == name);
        // As in kubectl, only a user that a flag names has to exist.
        if let Some(name) = &options.user {
            ensure!(user.is_some(), missing("user", name));
        }
        Ok(Self {
            cluster: cluster.and_then(|it| it.cluster).unwrap_or_default(),
            user: user.and_then(|it| it.auth_info).unwrap_or_default(),
            namespace: context.namespace,
        })
    }

    /// kubectl sends credentials only over TLS. The daemon does not use this, since a release sent them.
    pub fn withhold_credentials_from_plain_http(&mut self) {
        let server = self.cluster.server.as_deref().unwrap_or_default();
        if !server.to_ascii_lowercase().starts_with("https://") {
            let user = std::mem::take(&mut self.user);
            self.user.impersonate = user.impersonate;
            self.user.impersonate_uid = user.impersonate_uid;
            self.user.impersonate_groups = user.impersonate_groups;
        }
    }

    pub fn into_config(self) -> Result<Config> {
        let Self {
            cluster,
            mut user,
            namespace,
        } = self;
        if let Some(plugin) = user.exec.as_mut().filter(|it| it.provide_cluster_info) {
            plugin.cluster = Some((&cluster).try_into()?);
        }
        let url = |text: &str| {
            text.parse()
                .with_context(|| format!("`{}` is not a URL", without_userinfo(text)))
        };
        let server = cluster.server.as_deref();
        let mut config = Config::new(url(server.context("it names no current server")?)?);
        let proxy = cluster.proxy_url.as_deref().filter(|it| !it.is_empty());
        config.proxy_url = proxy.map(url).transpose()?;
        config.root_cert =
            authorities(&cluster).context("cannot read the certificate authority")?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.tls_server_name = cluster.tls_server_name;
        config.auth_info = user;
        config.default_namespace = namespace.unwrap_or(config.default_namespace);
        Ok(config)
    }
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = match (
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    ) {
        (Some(base64), _) => serde_json::from_value::<ByteString>(base64.as_str().into())?.0,
        (None, Some(path)) => std::fs::read(path).context(path.clone())?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|found| Ok(found?.to_vec()));
    certificates.collect::<Result<_>>().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The authority is one PEM block that holds the bytes 1, 2 and 3.
    const FILE: &str = "
current-context: a
contexts:
  - {name: a, context: {cluster: a, user: a, namespace: shop}}
  - {name: b, context: {cluster: b, user: gone}}
clusters:
  - name: a
    cluster:
      server: https://a.test
      tls-server-name: api.test
      certificate-authority-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFRSUQKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
  - name: b
    cluster: {server: 'https://b.test', insecure-skip-tls-verify: true}
users:
  - {name: a, user: {tokenFile: /a}}";

    fn options([context, cluster, user]: [Option<&str>; 3]) -> KubeConfigOptions {
        KubeConfigOptions {
            context: context.map(Into::into),
            cluster: cluster.map(Into::into),
            user: user.map(Into::into),
        }
    }

    fn load(options: &KubeConfigOptions) -> Result<Config> {
        Selection::of(Kubeconfig::from_yaml(FILE)?, options)?.into_config()
    }

    #[tokio::test]
    async fn it_gives_what_the_kube_crates_loader_gives() {
        for names in [
            [None; 3],
            [Some("b"), None, None],
            [Some("b"), Some("a"), Some("a")],
        ] {
            let (file, options) = (Kubeconfig::from_yaml(FILE).unwrap(), options(names));
            let mut expected = Config::from_custom_kubeconfig(file, &options)
                .await
                .unwrap();
            expected.proxy_url = None;
            assert_eq!(
                format!("{:?}", load(&options).unwrap()),
                format!("{expected:?}")
            );
        }
    }

    #[test]
    fn a_wrong_name_is_named() {
        for (index, kind) in ["context", "cluster", "user"].into_iter().enumerate() {
            let mut names = [None; 3];
            names[index] = Some("x");
            let error = load(&options(names)).unwrap_err();
            assert_eq!(error.to_string(), format!("there is no {kind} `x`"));
        }
    }

    #[test]
    fn a_server_without_tls_gets_no_credentials() {
        let user = "{token: t, tokenFile: /a, password: p, exec: {command: login}, as: other}";
        let file = FILE
            .replace("https://a", "http://a")
            .replace("{tokenFile: /a}", user);
        let selection = Selection::of(Kubeconfig::from_yaml(&file).unwrap(), &options([None; 3]));
        let mut selection = selection.unwrap();
        selection.withhold_credentials_from_plain_http();
        let user = selection.into_config().unwrap().auth_info;
        assert!(user.token.is_none() && user.token_file.is_none());
        assert!(user.password.is_none() && user.exec.is_none());
        assert_eq!(user.impersonate.as_deref(), Some("other"));
    }
}
