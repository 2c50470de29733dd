//! The wait for what comes from the Kubernetes API, before a start or a trial goes on without it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::kube;

/// How long the earlier path goes on answering while directives fetch their data.
const DATA_WAIT: Duration = Duration::from_secs(5);
const DATA_POLL: Duration = Duration::from_millis(20);

/// Waits for something that comes from the Kubernetes API, unless that is late or unreachable.
pub(crate) async fn wait_for_data(has_arrived: impl Fn() -> bool) {
    let deadline = Instant::now() + DATA_WAIT;
    while !has_arrived() && Instant::now() < deadline && !kube::is_unreachable() {
        sleep(DATA_POLL).await;
    }
}
