//! The names under which renamed items were released. They are kept for code that uses them.

#[doc(hidden)]
pub use crate::plain::TableWriter as Store;
#[doc(hidden)]
pub use crate::workspace::Transaction as Exchange;
