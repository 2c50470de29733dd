//! Each directive's settings, beside the code that reads them.

pub mod cache;
pub mod forward;
pub mod kubernetes;
pub mod logging;
pub mod server;
