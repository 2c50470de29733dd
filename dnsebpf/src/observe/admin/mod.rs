//! The operator's socket, behind `status`, `top`, `trace` and `cache`.

mod directory;
mod entries;
mod inspect;
pub mod protocol;
mod server;
pub mod status;
mod tally;
mod tap;
mod top;
mod trace;

use std::path::{Path, PathBuf};

pub use server::serve;
pub use tap::record;

pub fn socket_path(run_dir: &Path) -> PathBuf {
    run_dir.join("admin.sock")
}
