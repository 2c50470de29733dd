//! Loads the configuration, notices when its inputs change, and remembers what last worked.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::inputs::{Inputs, KnownAddresses, Reach};
use super::load::Load;
use super::report::{Report, Source};
use super::saved::Saved;
use super::{Cluster, Config, CorefileSource, Settings, rendered};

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
    inputs: Inputs,
    state: Saved,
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
            inputs: Inputs::default(),
            state: Saved::default(),
            has_cluster: false,
            cluster_changed: false,
            unsaved: false,
            warned: Report::default(),
        }
    }

    /// The first load. Whatever is broken or not yet known is taken from the state directory.
    pub fn start(&mut self) -> Result<Loaded, Report> {
        let mut saved = match Saved::read(&self.settings.state_dir) {
            Ok(saved) => saved,
            Err(error) => return self.start_without_saved(&error),
        };
        if self.has_cluster {
            saved.cluster = self.state.cluster.clone();
        }
        self.state = saved;
        self.reload()
    }

    /// Says why the saved state is ignored, also when the load fails for want of it.
    fn start_without_saved(&mut self, error: &anyhow::Error) -> Result<Loaded, Report> {
        let note = format!("ignoring the saved configuration: {error:#}");
        self.settings.notes.push(note.clone());
        self.reload().map_err(|mut report| {
            report.warn(note.into());
            report
        })
    }

    /// Sets what the Kubernetes API says. If there is no API, pass the default before
    /// [`Loader::start`], so that a saved cluster is not used.
    pub fn set_cluster(&mut self, cluster: Cluster) {
        self.has_cluster = true;
        self.cluster_changed |= cluster != self.state.cluster;
        self.unsaved |= self.cluster_changed;
        self.state.cluster = cluster;
    }

    /// Whether anything that the last load read, or looked for, has changed since.
    pub fn changed(&self) -> bool {
        self.cluster_changed || self.inputs.changed()
    }

    /// Fails only if the Corefile is broken and no earlier version of it loads either.
    pub fn reload(&mut self) -> Result<Loaded, Report> {
        self.cluster_changed = false;
        self.inputs = Inputs::new(Reach::Node, self.state.addresses.clone());
        let mut load = Load::new(&self.state);
        for note in &self.settings.notes {
            load.warnings.warn(note.clone().into());
        }
        let config = load.run(&self.settings, &self.inputs, None)?.into();
        // `-conf` is a relative path by default, and then nobody expects the file to be written.
        if let CorefileSource::NodeCache { conf, .. } = &self.settings.corefile
            && let Some(text) = &load.rendered
            && conf.is_absolute()
            && let Err(error) = rendered::write(conf, text)
        {
            let conf = conf.display();
            let note = format!("the template is served, but not written to {conf}: {error}");
            load.warnings.warn(note.into());
        }
        let Load {
            warnings,
            sources,
            corefile,
            good_fragments,
            ..
        } = load;

        let state = Saved {
            corefile,
            good_fragments,
            addresses: self.inputs.known_addresses(),
            cluster: self.state.cluster.clone(),
        };
        self.unsaved |= state != self.state;
        self.state = state;
        let earlier = std::mem::replace(&mut self.warned, warnings.clone());
        Ok(Loaded {
            config,
            warnings: warnings.without_warnings_of(&earlier),
            sources,
        })
    }

    /// Writes the last good sources to the state directory, if they have changed.
    pub fn save(&mut self) -> anyhow::Result<()> {
        if self.unsaved {
            self.state.write(&self.settings.state_dir)?;
            self.unsaved = false;
        }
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
    let config = load
        .run(
            &Settings::default(),
            &Inputs::new(reach, KnownAddresses::new()),
            Some(source),
        )?
        .into();
    Ok(Loaded {
        config,
        warnings: load.warnings,
        sources: load.sources,
    })
}
