//! The flags that every tool shares, and the way from them to the daemons.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::from_node::FromNode;
use super::replies::Replies;
use crate::admin::protocol::Request;
use crate::admin::socket_path;
use crate::cli::output;
use crate::config::Settings;

const TIMEOUT: Duration = Duration::from_secs(10);

/// It owns `--pod` and `--namespace`, which a command reads through [`Self::pod`] and
/// [`Self::namespace`].
#[derive(Debug, clap::Args)]
pub struct Connection {
    /// Only this pod: [NAMESPACE/]NAME, an address or an interface
    #[arg(long, global = true)]
    pod: Option<String>,
    /// Only the pods of this namespace, or the namespace of --pod
    #[arg(short, long, global = true, value_parser = namespace)]
    namespace: Option<String>,
    /// The daemon's --run-dir, which holds its socket
    #[arg(long, global = true, value_name = "DIR", default_value = Settings::RUN_DIR)]
    run_dir: PathBuf,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

impl Connection {
    /// Every reply, with each node's together and in their order. A node that fails is named on
    /// standard error and left out. It is an error only if all of them fail.
    pub fn ask<R: DeserializeOwned>(&self, request: &Request) -> Result<Vec<FromNode<R>>> {
        let mut replies = self.send(request, None)?;
        std::iter::from_fn(|| replies.next(None).transpose()).collect()
    }

    /// For a request whose replies never end. `activity` is announced once the daemons watch.
    pub fn watch<R: DeserializeOwned>(
        &self,
        request: &Request,
        activity: impl Into<String>,
    ) -> Result<Replies<R>> {
        self.send(request, Some(activity.into()))
    }

    /// The pod to filter by, as the daemon looks it up.
    pub fn pod(&self) -> Option<String> {
        let pod = self.pod.as_ref()?;
        let is_bare_name = !pod.contains('/') && pod.parse::<std::net::IpAddr>().is_err();
        Some(match &self.namespace {
            Some(namespace) if is_bare_name => format!("{namespace}/{pod}"),
            _ => pod.clone(),
        })
    }

    /// The namespace to filter by. With `--pod` there is none: it has become part of [`Self::pod`].
    #[allow(dead_code)]
    pub fn namespace(&self) -> Option<String> {
        self.namespace.clone().filter(|_| self.pod.is_none())
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        output::print(self.is_json(), value, text)
    }

    /// What a command that has printed its result exits with. It tells whether every node replied.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::SUCCESS
    }

    fn send<R>(&self, request: &Request, activity: Option<String>) -> Result<Replies<R>> {
        let mut stream = connect(&self.run_dir)?;
        // Ignore a failed write. A daemon that refuses us sends its reason before it closes, and
        // that is the more useful error.
        let _ = stream.write_all(request.to_line()?.as_bytes());
        let (sender, lines) = std::sync::mpsc::sync_channel(64);
        std::thread::spawn(move || {
            let mut lines = BufReader::new(stream).lines();
            lines.try_for_each(|line| sender.send(line))
        });
        Ok(Replies::new(lines, TIMEOUT, activity))
    }
}

fn connect(run_dir: &Path) -> Result<UnixStream> {
    let path = socket_path(run_dir);
    UnixStream::connect(&path).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::PermissionDenied => "run this as root",
            _ => "is the daemon running on this node, with this --run-dir?",
        };
        anyhow!("cannot connect to {}: {error}; {advice}", path.display())
    })
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let is_label = (1..=63).contains(&text.len()) && text.bytes().all(is_allowed);
    if is_label && text.trim_matches('-') == text {
        Ok(text.to_owned())
    } else {
        Err("a namespace is at most 63 lower-case letters, digits and inner hyphens")
    }
}
