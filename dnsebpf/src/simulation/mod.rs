//! The daemon in simulated time, with no socket and no privilege.
//!
//! A `Node` runs the real server, resolver, cache and upstream pools on tokio's paused clock. Only
//! the sockets, the UDP listener's loop and the kernel's cache are stand-ins. Time passes only when
//! every task is waiting, so an hour takes no time, and a test can assert a delay to the millisecond.
//!
//! `scenarios` are scripts in the language that `script` describes. `random` runs seeded mixes of
//! faults, floods and reloads, and checks every reply.

pub(crate) mod allocations;
mod clients;
mod clock;
mod kernel;
mod log;
pub(crate) mod message;
mod network;
mod node;
mod random;
mod scenarios;
pub(crate) mod script;

use std::cell::Cell;
use std::sync::Once;

pub(crate) use node::LOCAL_IP;

thread_local! {
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// Runs `test` on a paused clock.
///
/// The daemon survives a panic in a query or a task, so this also fails if there was one.
pub(crate) fn run<T>(test: impl Future<Output = T>) -> T {
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    log::start_capture();
    let before = PANICS.get();
    let result = runtime.block_on(test);
    assert_eq!(PANICS.get(), before, "the daemon panicked");
    result
}
