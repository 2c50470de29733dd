//! A future that is polled once on the spot, and goes to a task only if it has to wait.
//!
//! A task starts by polling its future, which would take a miss down the whole chain again just to
//! change its waker. So the future keeps one waker throughout, which passes each wake on to the task.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::task::{ArcWake, AtomicWaker, waker_ref};

thread_local! {
    /// Left by a future that was ready at once, so that a hit allocates none.
    static SPARE: Cell<Option<Arc<Signal>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Signal {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl ArcWake for Signal {
    fn wake_by_ref(signal: &Arc<Self>) {
        signal.is_woken.store(true, Ordering::Release);
        signal.task.wake();
    }
}

pub(super) struct Started<T> {
    future: BoxFuture<'static, T>,
    signal: Arc<Signal>,
}

/// Returns the future's output if it is ready, and else what to await for it.
#[inline]
pub(super) fn poll_once<T>(mut future: BoxFuture<'static, T>) -> Result<T, Started<T>> {
    let signal = SPARE.take().unwrap_or_default();
    match (future.as_mut()).poll(&mut Context::from_waker(&waker_ref(&signal))) {
        Poll::Ready(output) => {
            SPARE.set(Some(signal));
            Ok(output)
        }
        Poll::Pending => Err(Started { future, signal }),
    }
}

impl<T> Future for Started<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Self { future, signal } = self.get_mut();
        // In this order, a wake that the check misses reaches the task.
        signal.task.register(context.waker());
        if !signal.is_woken.swap(false, Ordering::Acquire) {
            return Poll::Pending;
        }
        (future.as_mut()).poll(&mut Context::from_waker(&waker_ref(signal)))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::sync::oneshot;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// The future gives the number of times that it was polled.
    fn waiting_for(mut receiver: oneshot::Receiver<()>) -> Started<u32> {
        let mut polls = 0;
        let counting = poll_fn(move |context| {
            polls += 1;
            receiver.poll_unpin(context).map(|_| polls)
        });
        poll_once(counting.boxed()).expect_err("nothing is sent yet")
    }

    #[tokio::test(start_paused = true)]
    async fn a_future_is_polled_again_only_once_it_is_woken_before_or_after_its_task_starts() {
        for is_woken_first in [true, false] {
            assert_eq!(poll_once(async { 53 }.boxed()).ok(), Some(53));
            let (sender, receiver) = oneshot::channel();
            let task = tokio::spawn(waiting_for(receiver));
            if !is_woken_first {
                sleep(Duration::from_secs(1)).await;
            }
            sender.send(()).unwrap();
            let polls = timeout(Duration::from_secs(1), task).await;
            assert_eq!(polls.unwrap().unwrap(), 2);
        }
    }
}
