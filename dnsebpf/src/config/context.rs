//! The state that parsers work with while they read one source.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::extension::Extension;
use super::facts::Facts;
use super::hosts::NumberedEntries;
use super::inputs::Reach;
use super::memory;
use super::pattern_budget::Usage;
use super::report::{Parsed, Problem, Report};
use super::source::{self, Span};
use super::{AddedOptions, Config, Pattern};

/// Where a source's author expects it to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WrittenFor {
    /// A Corefile, or a mounted key.
    ThisNode,
    /// A labelled import.
    EveryNode,
    /// A key of cluster DNS's own ConfigMaps, from the API.
    ClusterDns,
}

/// A Corefile and all that it imports: enough to load it again when the files are broken or gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Snapshot {
    files: BTreeMap<PathBuf, Arc<String>>,
    globs: BTreeMap<String, Vec<PathBuf>>,
}

impl Snapshot {
    pub fn text(&self, path: &Path) -> Option<&str> {
        self.files.get(path).map(|text| text.as_str())
    }

    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &Arc<String>)> {
        self.files.iter()
    }
}

/// Says what one source may do, and collects its errors and warnings.
pub(super) struct Context<'a> {
    pub facts: &'a Facts<'a>,
    /// A restricted source may not read the node's files or environment, or open listeners.
    pub restricted: bool,
    pub written_for: WrittenFor,
    /// Whether this is the source's last good version, read because its current text is broken.
    pub is_last_good: bool,
    /// Whether a [slip](Self::slip) is an error.
    pub refuses_slips: bool,
    /// The slips so far. Those that are left at the end become warnings.
    pub slips: RefCell<Vec<Problem>>,
    /// Collects the settings that concern the whole process, such as listeners, from every block.
    pub process: RefCell<Config>,
    /// Collects the rest of the settings of the block that is being read.
    pub extension: RefCell<Extension>,
    /// The rest of the settings of the `forward` that has just been read, for its outline to take.
    pub forward_options: Cell<AddedOptions>,
    pub snapshot: RefCell<Snapshot>,
    /// The hosts files that have been read. A missing one has no entries.
    pub hosts_files: RefCell<HashMap<PathBuf, Option<NumberedEntries>>>,
    /// Whether Corefiles are read from `snapshot` instead of from disk.
    replaying: bool,
    patterns: Cell<Usage>,
    memory: RefCell<memory::Usage>,
    is_too_large: Cell<bool>,
    report: RefCell<Report>,
}

impl<'a> Context<'a> {
    pub fn trusted(facts: &'a Facts<'a>) -> Self {
        Self {
            facts,
            restricted: false,
            written_for: WrittenFor::ThisNode,
            is_last_good: false,
            refuses_slips: false,
            slips: RefCell::default(),
            process: RefCell::default(),
            extension: RefCell::default(),
            forward_options: Cell::default(),
            snapshot: RefCell::default(),
            hosts_files: RefCell::default(),
            replaying: false,
            patterns: Cell::default(),
            memory: RefCell::default(),
            is_too_large: Cell::default(),
            report: RefCell::default(),
        }
    }

    pub fn restricted(facts: &'a Facts<'a>) -> Self {
        Self {
            restricted: true,
            ..Self::trusted(facts)
        }
    }

    /// Takes Corefile text from `snapshot`. Hosts files and resolv.conf are still read afresh.
    pub fn replaying(facts: &'a Facts<'a>, snapshot: Snapshot) -> Self {
        Self {
            snapshot: snapshot.into(),
            replaying: true,
            is_last_good: true,
            ..Self::trusted(facts)
        }
    }

    pub fn error(&self, problem: Problem) {
        self.report.borrow_mut().error(problem);
    }

    pub fn warn(&self, problem: Problem) {
        self.report.borrow_mut().warn(problem);
    }

    /// Reports a mistake that CoreDNS loads, but that loses something which its author meant.
    pub fn slip(&self, problem: Problem) {
        const MAX_SLIPS: usize = 1000;
        if self.refuses_slips {
            self.error(problem);
        } else if self.slips.borrow().len() < MAX_SLIPS {
            self.slips.borrow_mut().push(problem);
        }
    }

    /// Records the error, if there is one, and lets parsing go on, so that one pass finds every
    /// error.
    pub fn attempt<T>(&self, result: Parsed<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.error(problem);
                None
            }
        }
    }

    pub fn has_errors(&self) -> bool {
        self.report.borrow().error_count() > 0
    }

    /// Whether reading on is pointless, because the source is too large or has too many errors.
    pub fn should_stop(&self) -> bool {
        self.is_too_large.get() || self.report.borrow().is_full()
    }

    /// Counts memory that the configuration keeps because of the text at `span`. If it does not
    /// fit, this reports an error and returns false, as does every later call.
    pub fn charge(&self, span: &Span, bytes: usize) -> bool {
        if !self.is_too_large.get()
            && let Err(message) = self.try_charge(bytes)
        {
            self.error(span.problem(message));
        }
        !self.is_too_large.get()
    }

    /// Does what [`Self::charge`] does for the record of where that text is.
    pub fn charge_provenance(&self, span: &Span, bytes: usize) -> bool {
        self.memory.borrow_mut().add_provenance(bytes);
        self.charge(span, 0)
    }

    /// Does what [`Self::charge`] does for a thing that equal ones share.
    pub fn charge_once(
        &self,
        span: &Span,
        thing: impl Hash,
        bytes: impl FnOnce() -> usize,
    ) -> bool {
        let budget = &self.facts.memory;
        let is_first = budget.is_first_use(&mut self.memory.borrow_mut(), thing);
        self.charge(span, if is_first { bytes() } else { 0 })
    }

    fn try_charge(&self, bytes: usize) -> Result<(), String> {
        let charged = self
            .facts
            .memory
            .charge(&mut self.memory.borrow_mut(), bytes);
        charged.inspect_err(|_| self.is_too_large.set(true))
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.facts.memory.has_room_for(&self.memory.borrow(), bytes)
    }

    /// Ends the source. Returns `value` and the warnings, or the whole report if there were errors.
    pub fn finish<T>(&self, value: T) -> Result<(T, Report), Report> {
        let mut report = self.report.take();
        for slip in self.slips.take() {
            report.warn(slip);
        }
        if self.is_too_large.get() && report.error_count() == 0 {
            report.error(self.facts.memory.refusal().into());
        }
        let is_good = report.error_count() == 0;
        self.facts
            .patterns
            .record_source(self.patterns.take(), is_good);
        if is_good {
            self.facts.memory.record_good_source(self.memory.take());
            Ok((value, report))
        } else {
            Err(report)
        }
    }

    /// Compiles a regular expression, if this source and the whole configuration have room for it.
    pub fn pattern(&self, text: &str) -> Result<Pattern, String> {
        let budget = &self.facts.patterns;
        let pattern = budget.compile(text, &self.patterns, self.restricted)?;
        let (budget, cost) = (&self.facts.memory, memory::PATTERN + pattern.memory());
        if budget.is_first_use(&mut self.memory.borrow_mut(), &pattern) {
            self.try_charge(cost)?;
        }
        Ok(pattern)
    }

    /// Whether a certificate or key that cannot be used is an error, and not just a warning.
    /// `dnsebpf check` may run on a machine that lacks the node's keys. And a last good version must
    /// load, because there is no older one and the rest of it still works.
    pub fn refuses_bad_keys(&self) -> bool {
        self.facts.inputs.reach == Reach::Node && !self.is_last_good
    }

    pub fn require_trust(&self, span: &Span, action: &str) -> Parsed {
        if self.restricted {
            return Err(span.problem(format!("an imported fragment cannot {action}")));
        }
        Ok(())
    }

    /// Refuses an upstream by which the author meant cluster DNS's own pod. Linux takes the
    /// unspecified address for loopback too.
    pub fn require_reachable(&self, span: &Span, upstream: SocketAddr) -> Parsed {
        let ip = upstream.ip().to_canonical();
        let is_localhost = ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
        let means_cluster_dns = match self.written_for {
            WrittenFor::ThisNode => false,
            // CoreDNS's idiom for itself. Any other address or port is a server on the node.
            WrittenFor::EveryNode => upstream.port() == 53 && (is_localhost || ip.is_unspecified()),
            WrittenFor::ClusterDns => ip.is_loopback() || ip.is_unspecified(),
        };
        if means_cluster_dns {
            return Err(span.problem(format!(
                "an imported fragment cannot forward to loopback at {upstream}: that stands for \
                 cluster DNS's own pod, which a node cannot reach there"
            )));
        }
        Ok(())
    }

    /// Returns the file's normalised text, which is kept as its last good version.
    pub fn read_corefile(&self, path: &Path) -> io::Result<Arc<String>> {
        let mut snapshot = self.snapshot.borrow_mut();
        let text = match snapshot.files.get(path) {
            // An earlier release saved the text as it was in the file.
            Some(text) => source::normalised(String::clone(text)),
            None if self.replaying => return Err(io::ErrorKind::NotFound.into()),
            None => source::normalised(self.facts.inputs.read(path)?),
        };
        if self
            .facts
            .memory
            .is_first_use(&mut self.memory.borrow_mut(), path)
        {
            self.try_charge(memory::FILE + text.len())
                .map_err(io::Error::other)?;
        }
        snapshot.files.insert(path.into(), text.clone());
        Ok(text)
    }

    pub fn glob_corefiles(&self, pattern: &str) -> Result<Vec<PathBuf>, glob::PatternError> {
        let mut snapshot = self.snapshot.borrow_mut();
        if self.replaying {
            return Ok(snapshot.globs.get(pattern).cloned().unwrap_or_default());
        }
        let paths = self.facts.inputs.glob(pattern)?;
        snapshot.globs.insert(pattern.into(), paths.clone());
        Ok(paths)
    }
}
