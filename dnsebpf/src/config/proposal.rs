//! A load that is not yet in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inputs::Inputs;
use super::saved::Saved;
use super::version::{Objections, Version};
use super::{Config, Report, SourceStatus};

pub(crate) struct Proposal {
    pub config: Arc<Config>,
    /// The name of the source that gives the Corefile. `None` for the built-in one.
    pub corefile: Option<String>,
    /// The sources whose current text is not their last good one, whether or not it is in use.
    pub edits: BTreeMap<String, Version>,
    /// Those of the load's objections that are to a source's current text.
    pub objections: Objections,
    /// Whether every text in use is its source's last good one.
    pub is_last_good: bool,
    pub(super) sources: Vec<SourceStatus>,
    pub(super) warnings: Report,
    /// The texts in use, and the addresses that were looked up. It has no cluster.
    pub(super) state: Saved,
    pub(super) rendered: Option<String>,
    /// What the load read. The loader takes it, to watch those files.
    pub(super) inputs: Option<Inputs>,
}

impl Proposal {
    /// Gives the objection to a source another cause.
    pub fn restate(&mut self, name: &str, cause: String) {
        let status = self.sources.iter_mut().find(|source| source.name == name);
        if let (Some(status), Some(objection)) = (status, self.objections.get_mut(name)) {
            status.error = Some(cause.clone());
            objection.cause = cause;
        }
    }

    pub fn is_corefile_set_aside(&self) -> bool {
        let mut failed = self.sources.iter().filter(|source| source.error.is_some());
        failed.any(|source| Some(&source.name) == self.corefile.as_ref())
    }
}
