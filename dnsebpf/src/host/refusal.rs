//! Why the host is not pointed at the cache, although the flags ask for that.

use std::path::Path;

use parking_lot::Mutex;
use tracing::warn;

/// The refusal in force, for `dnsebpf status`.
static CURRENT: Mutex<Option<Refusal>> = Mutex::new(None);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// A clause, with no final stop.
    pub cause: String,
    pub remedy: String,
}

impl Refusal {
    pub(super) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            remedy: remedy.into(),
        }
    }
}

/// Any other failure is one of reading or writing a file.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let remedy = "Check that the daemon can write the host's /etc and its state directory, and \
                      read the host's /run.";
        Self::new(format!("{error:#}"), remedy)
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

pub(crate) fn refusal() -> Option<Refusal> {
    CURRENT.lock().clone()
}

/// Makes `refusal` the one in force, and logs it unless it already was.
pub(super) fn report(path: &Path, refusal: Option<Refusal>) {
    let previous = std::mem::replace(&mut *CURRENT.lock(), refusal.clone());
    if refusal != previous
        && let Some(Refusal { cause, remedy }) = refusal
    {
        warn!("not managing {}: {cause}. {remedy}", path.display());
    }
}
