//! Calls the API server, within a limit of time.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

/// The API server's own words, as opposed to a failure to reach it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// One request to the API server, with its error in a user's terms.
pub async fn call<T>(
    timeout: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(Refusal(status.message).into()),
        Ok(Err(error)) => {
            let error = anyhow!(error);
            bail!(
                "the request to the API server failed: {}",
                error.root_cause()
            )
        }
        Err(_) => bail!("no reply came through the API server within {timeout:?}"),
    }
}
