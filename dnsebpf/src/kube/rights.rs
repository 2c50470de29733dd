//! Asks the API whether we may read what a fragment's `kubernetes` directive needs.
//!
//! The directive's own watches would tell too late, once its names had failed, and they end when
//! the fragment is set aside.

use std::sync::{Arc, Once};
use std::time::Duration;

use ::kube::Client;
use ::kube::api::PostParams;
use ::kube::core::Request;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::client::CONNECT_TIMEOUT;
use super::resource::Kind;
use super::table::Watches;
use crate::config::{Fragment, FragmentKind};
use crate::essential;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const KINDS: [Kind; 4] = [
    Kind::Namespace,
    Kind::Service,
    Kind::EndpointSlice,
    Kind::Pod,
];
/// The pause between reviews doubles up to the longest, and starts again at each change.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The resources that we may not list and watch throughout the cluster. `None` until asked.
type Forbidden = Arc<Mutex<Option<Vec<String>>>>;

pub struct Rights {
    client: Client,
    changed: Arc<Notify>,
    started: Once,
    forbidden: Forbidden,
}

impl Rights {
    pub fn new(watches: &Watches) -> Self {
        Self {
            client: watches.client.clone(),
            changed: watches.changed.clone(),
            started: Once::new(),
            forbidden: Forbidden::default(),
        }
    }

    /// The API is first asked when a fragment may have the directive. `None` until it has replied.
    pub fn forbidden(&self, fragments: &[Fragment]) -> Option<Vec<String>> {
        if !self.started.is_completed() && !fragments.iter().any(may_have_directive) {
            return Some(Vec::new());
        }
        self.started.call_once(|| {
            let (client, changed) = (self.client.clone(), self.changed.clone());
            let reviews = keep_reviewing(client, self.forbidden.clone(), changed);
            essential::spawn("API rights", reviews);
        });
        self.forbidden.lock().clone()
    }
}

fn may_have_directive(fragment: &Fragment) -> bool {
    let mut words = fragment.text.split_whitespace();
    fragment.kind != FragmentKind::Corefile
        && words.any(|word| word.eq_ignore_ascii_case("kubernetes"))
}

async fn keep_reviewing(client: Client, known: Forbidden, changed: Arc<Notify>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let reviewed = timeout(CONNECT_TIMEOUT, review(&client)).await;
        let forbidden = reviewed.unwrap_or_else(|late| Err(late.into()));
        let forbidden = forbidden.unwrap_or_else(|error| {
            debug!("cannot ask the API for our rights: {error:#}");
            known.lock().clone().unwrap_or_default()
        });
        if known.lock().replace(forbidden.clone()) != Some(forbidden) {
            changed.notify_one();
            pause = FIRST_PAUSE;
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn review(client: &Client) -> Result<Vec<String>> {
    let mut forbidden = Vec::new();
    for kind in KINDS {
        if !(is_allowed(client, "list", kind).await? && is_allowed(client, "watch", kind).await?) {
            forbidden.push(kind.plural().to_owned());
        }
    }
    Ok(forbidden)
}

async fn is_allowed(client: &Client, verb: &str, kind: Kind) -> Result<bool> {
    let asked = json!({ "verb": verb, "group": kind.group(), "resource": kind.plural() });
    let review = json!({ "spec": { "resourceAttributes": asked } }).to_string();
    let request = Request::new(REVIEWS).create(&PostParams::default(), review.into())?;
    let reply: Value = serde_json::from_str(&client.request_text(request).await?)?;
    let is_allowed = reply["status"]["allowed"].as_bool();
    is_allowed.context("the review has no verdict")
}
