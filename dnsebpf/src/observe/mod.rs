//! What the daemon shows of itself: metrics, health and logs.

pub mod admin;
mod error_log;
mod gauges;
mod histogram;
mod http;
mod instance;
mod kernel_hits;
pub mod logging;
mod probe;
mod process;
mod query_log;
mod site;
mod task;
mod traffic;

pub use gauges::{count_failed_reload, record_loaded, watch_responsiveness};
pub use http::HttpListeners;
pub use instance::{Instance, Phase};
pub use kernel_hits::follow_hit_events;
pub use probe::answer_probes;
pub use site::{Exchange, Site, Sites};
pub use task::{Task, keep_trying};
pub use traffic::count_unreadable;
