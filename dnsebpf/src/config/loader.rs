//! Loads the configuration, notices when its inputs change, and remembers what last worked.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::CLUSTER_DNS_UNKNOWN;
use super::facts::Facts;
use super::inputs::{Inputs, KnownAddresses, Reach};
use super::load::Load;
use super::proposal::Proposal;
use super::report::Report;
use super::saved::{self, Saved};
use super::source::Source;
use super::version::{Objections, Version, Versions};
use super::{
    ApiFacts, Cluster, Config, CorefileSource, Fragment, FragmentKind, Settings, Zone, coredns,
    rendered,
};

/// How often to ask [`Loader::changed`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Arc<Config>,
    /// Only the warnings that the previous load did not give, so that each is logged once.
    pub warnings: Report,
    pub sources: Vec<SourceStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceStatus {
    pub name: String,
    /// Why the source's current text is set aside. Its last good text, if it has had one, applies
    /// instead.
    pub error: Option<String>,
}

/// Loads and reloads the configuration. Its methods block on files and DNS queries, so reloads
/// belong on a thread of their own.
pub struct Loader {
    settings: Settings,
    force_tcp: Vec<Zone>,
    inputs: Inputs,
    /// The texts in force. A source that does not load keeps its text from here.
    state: Saved,
    /// While the texts in force are unproven, the last ones that were not. It has no cluster.
    last_good: Option<Saved>,
    /// Whether `set_cluster` has been called. If so, `start` must not replace `state.cluster` with
    /// the saved one.
    has_cluster: bool,
    cluster_changed: bool,
    unsaved: bool,
    warned: Report,
}

impl Loader {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            force_tcp: Vec::new(),
            inputs: Inputs::default(),
            state: Saved::default(),
            last_good: None,
            has_cluster: false,
            cluster_changed: false,
            unsaved: false,
            warned: Report::default(),
        }
    }

    pub(crate) fn forcing_tcp(self, force_tcp: Vec<Zone>) -> Self {
        Self { force_tcp, ..self }
    }

    /// The first load. Whatever is broken or not yet known is taken from the state directory.
    pub fn start(&mut self) -> Result<Loaded, Report> {
        let first = self.propose_first()?;
        Ok(self.accept(first))
    }

    pub(crate) fn propose_first(&mut self) -> Result<Proposal, Report> {
        let mut saved = match Saved::read(&self.settings.state_dir) {
            Ok(saved) => saved,
            Err(error) => return self.propose_without_saved(&error),
        };
        if self.has_cluster {
            saved.cluster = self.state.cluster.clone();
            saved.api = self.without_refused_edit(self.state.api.clone(), &saved);
        }
        self.state = saved;
        self.propose(Objections::new())
    }

    /// Says why the saved state is ignored, also when the load fails for want of it.
    fn propose_without_saved(&mut self, error: &anyhow::Error) -> Result<Proposal, Report> {
        let note = format!("ignoring the saved configuration: {error:#}");
        self.settings.notes.push(note.clone());
        self.propose(Objections::new()).map_err(|mut report| {
            report.warn(note.into());
            report
        })
    }

    pub(crate) fn has_cluster(&self) -> bool {
        self.has_cluster
    }

    /// Sets what the Kubernetes API says. If there is no API, pass the default before
    /// [`Loader::start`], so that a saved cluster is not used.
    pub fn set_cluster(&mut self, cluster: Cluster) {
        self.has_cluster = true;
        self.cluster_changed |= cluster != self.state.cluster;
        self.unsaved |= self.cluster_changed;
        self.state.cluster = cluster;
    }

    /// Goes with [`Self::set_cluster`].
    pub(crate) fn set_api_facts(&mut self, api: ApiFacts) {
        let api = self.without_refused_edit(api, &self.state);
        self.cluster_changed |= api != self.state.api;
        self.unsaved |= self.cluster_changed;
        self.state.api = api;
    }

    /// Keeps the Corefile that cluster DNS had `earlier`, if it would refuse the one in `api`.
    fn without_refused_edit(&self, mut api: ApiFacts, earlier: &Saved) -> ApiFacts {
        let facts = Facts::new(&self.settings, &self.inputs, earlier);
        let running = &earlier.api.coredns_corefile;
        if coredns::refuses_edit(running, &api.coredns_corefile, &facts) {
            api.coredns_corefile.clone_from(running);
        }
        api
    }

    /// Whether anything that the last load read, or looked for, has changed since.
    pub fn changed(&self) -> bool {
        self.cluster_changed || self.inputs.changed()
    }

    /// Fails only if the Corefile is broken and no earlier version of it loads either.
    pub fn reload(&mut self) -> Result<Loaded, Report> {
        let proposal = self.propose(Objections::new())?;
        Ok(self.accept(proposal))
    }

    fn accept(&mut self, mut proposal: Proposal) -> Loaded {
        let loaded = self.announce(&mut proposal);
        self.adopt(proposal, true);
        loaded
    }

    /// Loads the sources, with the last good text in place of each one that is objected to. The
    /// texts in force stay as they are until [`Self::adopt`].
    pub(crate) fn propose(&mut self, objections: Objections) -> Result<Proposal, Report> {
        self.cluster_changed = false;
        let inputs = Inputs::new(Reach::Node, self.state.addresses.clone());
        let earlier = self.starting_point(&objections);
        let mut load = Load::new(&earlier);
        load.versions.objections = objections;
        load.force_tcp = &self.force_tcp;
        for note in &self.settings.notes {
            load.warnings.warn(note.clone().into());
        }
        let config = match load.run(&self.settings, &inputs, None) {
            Ok(config) => config,
            Err(report) => {
                self.inputs = inputs;
                return Err(report);
            }
        };
        let fragments = &earlier.cluster.fragments;
        let corefile = if self.settings.corefile == CorefileSource::BuiltIn {
            let from_api = fragments
                .iter()
                .find(|it| it.kind == FragmentKind::Corefile);
            from_api.map(|fragment| fragment.name.clone())
        } else {
            load.sources.first().map(|source| source.name.clone())
        };
        let state = Saved {
            corefile: load.corefile,
            cluster: Cluster::default(),
            api: ApiFacts::default(),
            fragment_kinds: saved::kinds_of(&load.good_fragments, fragments),
            good_fragments: load.good_fragments,
            addresses: inputs.known_addresses(),
        };
        let Versions {
            mut objections,
            current,
        } = load.versions;
        let edits = self.edits(current);
        objections.retain(|name, objection| edits.get(name) == Some(&objection.version));
        Ok(Proposal {
            config,
            corefile,
            edits,
            objections,
            is_last_good: state.has_same_texts(self.last_good()),
            sources: load.sources,
            warnings: load.warnings,
            state,
            rendered: load.rendered,
            inputs: Some(inputs),
        })
    }

    fn last_good(&self) -> &Saved {
        self.last_good.as_ref().unwrap_or(&self.state)
    }

    /// What a load falls back on. A deleted fragment whose deletion is objected to is put back,
    /// with no text, so that its last good one is loaded.
    fn starting_point(&self, objections: &Objections) -> Cow<'_, Saved> {
        let mut earlier = Cow::Borrowed(&self.state);
        let fragments = self.state.cluster.fragments.iter();
        let present: BTreeSet<_> = fragments.map(|fragment| &fragment.name).collect();
        for (name, objection) in objections {
            if let Some(last_good) = &self.last_good {
                earlier.to_mut().revert(name, last_good);
            }
            if objection.version == Version::deleted()
                && !present.contains(name)
                && let Some(&kind) = self.last_good().fragment_kinds.get(name)
            {
                let (name, text) = (name.clone(), String::new());
                let fragments = &mut earlier.to_mut().cluster.fragments;
                fragments.push(Fragment { name, kind, text });
            }
        }
        earlier
    }

    /// Of the sources' `current` versions, those that are not the last good ones.
    fn edits(&self, mut current: BTreeMap<String, Version>) -> BTreeMap<String, Version> {
        let last_good = self.last_good();
        for name in last_good.fragment_kinds.keys() {
            current.entry(name.clone()).or_insert(Version::deleted());
        }
        current.retain(|name, version| last_good.version_of(name) != Some(*version));
        current
    }

    /// Prepares to apply a proposal: watches its files, and writes node-cache's filled-in template.
    pub(crate) fn announce(&mut self, proposal: &mut Proposal) -> Loaded {
        if let Some(inputs) = proposal.inputs.take() {
            self.inputs = inputs;
        }
        let mut warnings = proposal.warnings.clone();
        // The API is about to say, and a watch that fails has a warning of its own.
        if !self.has_cluster {
            warnings.remove_warning(CLUSTER_DNS_UNKNOWN);
        }
        // `-conf` is a relative path by default, and then nobody expects the file to be written.
        if let CorefileSource::NodeCache { conf, .. } = &self.settings.corefile
            && let Some(text) = &proposal.rendered
            && conf.is_absolute()
            && let Err(error) = rendered::write(conf, text)
        {
            let conf = conf.display();
            let note = format!("the template is served, but not written to {conf}: {error}");
            warnings.warn(note.into());
        }
        let earlier = std::mem::replace(&mut self.warned, warnings.clone());
        Loaded {
            config: proposal.config.clone(),
            warnings: warnings.without_warnings_of(&earlier),
            sources: proposal.sources.clone(),
        }
    }

    /// Records that a proposal is in force. Its texts become the last good ones if `is_proven`.
    pub(crate) fn adopt(&mut self, proposal: Proposal, is_proven: bool) {
        let cluster = std::mem::take(&mut self.state.cluster);
        let api = std::mem::take(&mut self.state.api);
        self.unsaved |= proposal.state != self.state;
        let earlier = std::mem::replace(&mut self.state, proposal.state);
        (self.state.cluster, self.state.api) = (cluster, api);
        if is_proven {
            self.mark_proven();
        } else {
            self.last_good.get_or_insert(earlier);
        }
    }

    /// Makes the texts in force the last good ones.
    pub(crate) fn mark_proven(&mut self) {
        self.unsaved |= self.last_good.take().is_some();
    }

    pub(crate) fn is_proven(&self) -> bool {
        self.last_good.is_none()
    }

    pub(crate) fn is_in_force(&self, proposal: &Proposal) -> bool {
        proposal.state.has_same_texts(&self.state)
    }

    /// Writes the last good sources to the state directory, if they have changed.
    pub fn save(&mut self) -> anyhow::Result<()> {
        if !self.unsaved {
            return Ok(());
        }
        let saved = match &self.last_good {
            None => Cow::Borrowed(&self.state),
            Some(last_good) => Cow::Owned(Saved {
                cluster: self.state.cluster.clone(),
                api: self.state.api.clone(),
                ..last_good.clone()
            }),
        };
        saved.write(&self.settings.state_dir)?;
        self.unsaved = false;
        Ok(())
    }
}

/// Validates a Corefile and the files that it names, with no privileges and no network.
pub fn check(name: &str, text: &str, import_directory: &Path) -> Result<Loaded, Report> {
    check_source(Source::new(name, text, import_directory), Reach::Files)
}

/// Validates a Corefile as if no file and no environment variable existed.
pub fn check_text(text: &str) -> Result<Loaded, Report> {
    check_source(Source::new("Corefile", text, ""), Reach::Nothing)
}

fn check_source(source: Arc<Source>, reach: Reach) -> Result<Loaded, Report> {
    let nothing = Saved::default();
    let mut load = Load::new(&nothing);
    let config = load.run(
        &Settings::default(),
        &Inputs::new(reach, KnownAddresses::new()),
        Some(source),
    )?;
    Ok(Loaded {
        config,
        warnings: load.warnings,
        sources: load.sources,
    })
}
