//! What the DNS, HTTP and admin listeners share: tasks that end with their owner, and binding
//! with retries.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::task::AbortHandle;

use crate::metrics::register;

const BIND_RETRY: Duration = Duration::from_millis(250);

static BIND_FAILURES: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Failed attempts to open a DNS, metrics or health listener";
    register("dnsebpf_bind_failures", help, Counter::default())
});

/// A task that ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls `bind` at once. If that fails, the future that it returns tries again until `bind`
/// succeeds. Only the first failure is logged.
pub fn keep_trying<T>(what: String, bind: impl Fn() -> io::Result<T>) -> impl Future<Output = T> {
    let failures = &*BIND_FAILURES;
    let mut attempt = bind();
    if let Err(error) = &attempt {
        tracing::warn!("cannot listen for {what}, and will keep trying: {error}");
    }
    async move {
        loop {
            if let Ok(bound) = attempt {
                tracing::info!("listening for {what}");
                return bound;
            }
            failures.inc();
            tokio::time::sleep(BIND_RETRY).await;
            attempt = bind();
        }
    }
}
