//! Sends a request to the API, and reads the items or the error that come back.

use std::time::Duration;

use ::kube::Client;
use ::kube::client::Body;
use ::kube::core::{ListMeta, Status};
use anyhow::Result;
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::header::RETRY_AFTER;
use serde::Deserialize;

use crate::kube::health::Failure;
use crate::kube::split::{Item, Splitter};

const MAX_ERROR_BYTES: usize = 16 << 10;

/// What the API said in place of a list or an event.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    code: u16,
    message: String,
    retry_after: Duration,
}

impl ApiError {
    pub fn of(status: Status) -> Self {
        let seconds = status.details.map_or(0, |it| it.retry_after_seconds);
        Self {
            code: status.code,
            message: status.message,
            retry_after: Duration::from_secs(seconds.into()),
        }
    }
}

/// Whether the resource version or the page that was asked for has expired.
pub fn is_gone(error: &anyhow::Error) -> bool {
    code(error) == Some(410)
}

pub fn is_busy(error: &anyhow::Error) -> bool {
    code(error) == Some(429)
}

/// Whether RBAC or a bad selector is the cause.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(code(error), Some(400 | 403))
}

/// Whether an aggregated API is down, or a group has gone.
pub fn is_unavailable(error: &anyhow::Error) -> bool {
    matches!(code(error), Some(404 | 503))
}

pub fn failure_of(error: &anyhow::Error) -> Failure {
    Failure {
        refused: is_refusal(error),
        cause: error.root_cause().to_string(),
    }
}

/// How long the API asks us to wait.
pub fn retry_after(error: &anyhow::Error) -> Duration {
    let from_api = error.downcast_ref::<ApiError>();
    from_api.map_or(Duration::ZERO, |error| error.retry_after)
}

fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|error| error.code)
}

pub async fn send(client: &Client, request: hyper::Request<Vec<u8>>) -> Result<Body> {
    Ok(exchange(client, request).await?.into_body())
}

/// Returns the response if it is a success, or says that nothing has changed.
pub async fn exchange(
    client: &Client,
    request: hyper::Request<Vec<u8>>,
) -> Result<hyper::Response<Body>> {
    let response = client.send(request.map(Body::from)).await?;
    if response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_ERROR_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let mut error = ApiError::of(serde_json::from_slice(&body).unwrap_or_default());
    error.code = head.status.as_u16();
    if error.message.is_empty() {
        error.message = head.status.to_string();
    }
    let seconds = head.headers.get(RETRY_AFTER);
    if let Some(seconds) = seconds.and_then(|seconds| seconds.to_str().ok()?.parse().ok()) {
        error.retry_after = Duration::from_secs(seconds);
    }
    Err(error.into())
}

/// The items of one response.
pub struct Items {
    body: Body,
    unread: Bytes,
    splitter: Splitter,
}

impl Items {
    pub fn new(body: Body, splitter: Splitter) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            splitter,
        }
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            let mut rest = &self.unread[..];
            let item = self.splitter.next_item(&mut rest)?;
            self.unread.advance(self.unread.len() - rest.len());
            if item.is_some() {
                return Ok(item);
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            self.unread = frame?.into_data().unwrap_or_default();
        }
    }

    /// Skips any items that are left of a list, and returns its metadata.
    pub async fn into_metadata(mut self) -> Result<ListMeta> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        while self.next().await?.is_some() {}
        let Envelope { metadata } = serde_json::from_slice(self.splitter.envelope())?;
        Ok(metadata)
    }
}
