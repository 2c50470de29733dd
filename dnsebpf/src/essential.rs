//! The threads and tasks that the daemon cannot do without.
//!
//! A panic ends only the thread or task in which it happens. The daemon would then stay ready while
//! it hooked no new pod, or followed no policy. So whatever runs for long is started here, and a
//! panic in it stops the daemon: the kernel then uses the fallback, and kubelet starts a new one.
//!
//! Work for a single query or connection is not essential. A panic there costs only that work.

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

/// The names of the threads and tasks that have panicked, oldest first.
static PANICKED: LazyLock<watch::Sender<Vec<&str>>> = LazyLock::new(watch::Sender::default);

/// Starts a thread with this name.
pub fn spawn_thread(
    name: &'static str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(move || {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            note_panic(name);
        }
    })
}

/// Starts a task on the current runtime.
pub fn spawn(name: &'static str, work: impl Future + Send + 'static) {
    tokio::spawn(task(name, work));
}

/// As [`spawn`], for work that ends only on an error. The daemon goes on answering without it.
pub fn spawn_fallible<E: Display>(
    name: &'static str,
    work: impl Future<Output = Result<(), E>> + Send + 'static,
) {
    spawn(name, async move {
        if let Err(error) = work.await {
            tracing::error!("`{name}` has stopped: {error:#}");
        }
    });
}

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

#[must_use]
pub fn spawn_owned(name: &'static str, work: impl Future + Send + 'static) -> Task {
    Task::spawn(task(name, work))
}

/// Makes `work` essential, for a caller that spawns it in its own way. It may still return, or be
/// cancelled.
pub async fn task(name: &'static str, work: impl Future) {
    if AssertUnwindSafe(work).catch_unwind().await.is_err() {
        note_panic(name);
    }
}

/// Waits until something essential has panicked, and returns the error to exit with.
pub async fn failure() -> anyhow::Error {
    let mut panicked = PANICKED.subscribe();
    let names = panicked.wait_for(|names| !names.is_empty()).await;
    let names = names.map(|names| names.join("`, `")).unwrap_or_default();
    anyhow!("`{names}` panicked, and the daemon cannot work without it")
}

fn note_panic(name: &'static str) {
    PANICKED.send_modify(|names| {
        if !names.contains(&name) {
            names.push(name);
        }
    });
}

#[cfg(test)]
pub fn has_panicked(name: &str) -> bool {
    PANICKED.borrow().contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_thread_or_a_task_is_a_failure_that_names_it() {
        let thread = spawn_thread("broken thread", || panic!("on purpose"));
        thread.unwrap().join().unwrap();
        let broken = tokio::spawn(task("broken task", async { panic!("on purpose") }));
        broken.await.unwrap();
        let error = failure().await.to_string();
        assert!(error.contains("`broken thread`"), "{error}");
        assert!(error.contains("`broken task`"), "{error}");
    }

    #[tokio::test]
    async fn returning_or_being_cancelled_is_no_failure() {
        spawn_thread("returns", || ()).unwrap().join().unwrap();
        let cancelled = tokio::spawn(task("cancelled", std::future::pending::<()>()));
        tokio::task::yield_now().await;
        cancelled.abort();
        assert!(cancelled.await.is_err());
        assert!(!has_panicked("returns") && !has_panicked("cancelled"));
    }
}
