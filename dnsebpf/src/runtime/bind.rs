//! Opening a DNS, HTTP or admin listener, with retries.

use std::io;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::metrics::register;

const BIND_RETRY: Duration = Duration::from_millis(250);
const BIND_GRACE: Duration = Duration::from_secs(2);

static BIND_FAILURES: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Failed attempts to open a DNS, metrics or health listener";
    register("dnsebpf_bind_failures", help, Counter::default())
});

static FAILING: Mutex<Vec<Weak<BindFailure>>> = Mutex::new(Vec::new());

struct BindFailure {
    message: String,
    since: Instant,
}

/// A sentence for each listener that cannot be opened, except while a predecessor lets go of it.
pub(crate) fn bind_failures() -> Vec<String> {
    let failing = Vec::from_iter(FAILING.lock().iter().filter_map(Weak::upgrade));
    let lasting = failing.iter().filter(|it| it.since.elapsed() > BIND_GRACE);
    lasting.map(|failure| failure.message.clone()).collect()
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
        let failing = attempt.as_ref().err().map(|error| {
            let failure = Arc::new(BindFailure {
                message: format!("Cannot listen for {what}: {error}."),
                since: Instant::now(),
            });
            let mut all = FAILING.lock();
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&failure));
            failure
        });
        loop {
            if let Ok(bound) = attempt {
                drop(failing);
                tracing::info!("listening for {what}");
                return bound;
            }
            failures.inc();
            tokio::time::sleep(BIND_RETRY).await;
            attempt = bind();
        }
    }
}
