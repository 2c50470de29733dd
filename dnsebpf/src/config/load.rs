//! One pass over every source. A broken one is replaced by its last good version, or left out.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::context::{Context, Snapshot, WrittenFor};
use super::coredns::CoreDns;
use super::facts::Facts;
use super::inputs::Inputs;
use super::kube_dns::MountedKey;
use super::merge::Merger;
use super::provenance::Provenance;
use super::report::{LeftToClusterDns, Parsed, Report};
use super::saved::Saved;
use super::servers::{self, Servers};
use super::source::Source;
use super::version::Versions;
use super::{
    Cluster, Config, CorefileSource, Fragment, FragmentKind, Settings, SourceStatus, Zone,
    addresses, built_in, kube_dns, memory, rendered, slips,
};

/// A Corefile before any fragment is merged into it.
#[derive(Default)]
struct ParsedCorefile {
    servers: Servers,
    /// Holds only the settings that concern the whole process, such as listeners.
    config: Config,
}

/// A fragment that is about to be loaded.
#[derive(Clone, Copy)]
struct FragmentInput<'a> {
    fragment: &'a Fragment,
    /// Why its current text is not available, if it is not.
    error: Option<&'a str>,
    written_for: WrittenFor,
}

/// Runs one load, and collects what it yields besides the [`Config`].
pub(super) struct Load<'a> {
    /// The last good version of each source, from the previous load.
    earlier: &'a Saved,
    /// The zones of `--force-tcp`.
    pub force_tcp: &'a [Zone],
    pub warnings: Report,
    pub sources: Vec<SourceStatus>,
    /// The files of the Corefile that is in use.
    pub corefile: Snapshot,
    /// The text that is in use for each fragment, by the fragment's name.
    pub good_fragments: BTreeMap<String, String>,
    /// node-cache's template with its variables filled in, if one is in use.
    pub rendered: Option<String>,
    #[cfg(test)]
    pub estimated_memory: usize,
    pub versions: Versions,
    provenance: Provenance,
}

impl<'a> Load<'a> {
    pub fn new(earlier: &'a Saved) -> Self {
        Self {
            earlier,
            force_tcp: &[],
            warnings: Report::default(),
            sources: Vec::new(),
            corefile: Snapshot::default(),
            good_fragments: BTreeMap::new(),
            rendered: None,
            #[cfg(test)]
            estimated_memory: 0,
            versions: Versions::default(),
            provenance: Provenance::default(),
        }
    }

    /// Loads every source. If there is a `given` Corefile, it replaces the one that `settings` names.
    pub fn run(
        &mut self,
        settings: &Settings,
        inputs: &Inputs,
        given: Option<Arc<Source>>,
    ) -> Result<Arc<Config>, Report> {
        super::forget_unused();
        let cluster = &self.earlier.cluster;
        let mounted = match &settings.kube_dns_dir {
            Some(directory) => kube_dns::mounted(directory, inputs),
            None => Vec::new(),
        };
        let fragments = in_merge_order(&mounted, cluster);
        let mut facts = Facts::new(settings, inputs, self.earlier);

        // These come first, because they decide what a variable in the Corefile stands for.
        self.load_upstream_nameservers(&fragments, &mut facts);

        let ParsedCorefile {
            servers,
            mut config,
        } = match given {
            Some(source) => {
                self.attempt(&Context::trusted(&facts), |cx| parse_corefile(&source, cx))?
            }
            None => self.load_corefile(&fragments, &facts)?,
        };

        let mut merger = self.merge_fragments(servers, &fragments, &facts);
        if let CorefileSource::NodeCache { template, .. } = &settings.corefile
            && let Some(text) = self.corefile.text(template)
        {
            self.rendered = Some(rendered::text(text, merger.stub_domains(), &facts));
        }
        for zone in self.force_tcp.iter().filter(|zone| !merger.force_tcp(zone)) {
            let note = format!("--force-tcp {zone} has no effect: no `forward` takes its names");
            self.warnings.warn(note.into());
        }
        config.blocks = merger.finish(&mut self.provenance);

        let (addresses, host_resolvers) = self.attempt(&Context::trusted(&facts), |cx| {
            addresses::decide(&config.blocks, cx)
        })?;
        config.addresses = addresses;
        config.cluster_dns_pods = built_in::cluster_dns_pods(&facts, host_resolvers).into();
        if let Some(address) = settings.metrics_address {
            address.add_to(&mut config.metrics);
        }
        if let Some(address) = settings.health_address {
            address.add_to(&mut config.health);
        }
        #[cfg(test)]
        {
            self.estimated_memory = facts.memory.used();
        }
        let config = Arc::new(config);
        let mut provenance = std::mem::take(&mut self.provenance);
        provenance.conclude(&config, &self.corefile, &facts);
        self.warnings.provenance = provenance.into();
        Ok(config)
    }

    /// The first fragment that lists any server wins. The others are still checked for errors.
    fn load_upstream_nameservers(&mut self, fragments: &[FragmentInput], facts: &mut Facts) {
        for &input in fragments {
            if input.fragment.kind != FragmentKind::UpstreamNameservers {
                continue;
            }
            let read = |source: &Arc<Source>, cx: &Context| {
                let upstreams = kube_dns::upstream_nameservers(source, cx);
                (upstreams, source.span(0..0).place())
            };
            if let Some((upstreams, origin)) = self.load_fragment(input, facts, read)
                && facts.custom_upstreams.is_empty()
                && !upstreams.is_empty()
            {
                (facts.custom_upstreams, facts.custom_upstreams_origin) = (upstreams, Some(origin));
            }
        }
    }

    /// Loads the Corefile that the flags name, or else the one from the API, or else the built-in one.
    fn load_corefile(
        &mut self,
        fragments: &[FragmentInput],
        facts: &Facts,
    ) -> Result<ParsedCorefile, Report> {
        let from_api = fragments
            .iter()
            .find(|input| input.fragment.kind == FragmentKind::Corefile);
        let (template, finished) = match &facts.settings.corefile {
            CorefileSource::File(path) => (None, path),
            CorefileSource::NodeCache { template, conf } => (Some(template.as_path()), conf),
            CorefileSource::BuiltIn => {
                if let Some(&input) = from_api
                    && let Some(corefile) = self.load_fragment(input, facts, parse_corefile)
                {
                    return Ok(corefile);
                }
                let source = built_in::corefile(facts);
                self.provenance.note(built_in::NAME, &source.text);
                return self.attempt(&Context::trusted(facts), |cx| parse_corefile(&source, cx));
            }
        };
        if let Some(input) = from_api {
            let name = &input.fragment.name;
            self.warnings
                .warn(format!("{name} has no effect: the command line names a Corefile").into());
        }
        self.load_corefile_from_disk(template, finished, facts)
    }

    /// If the files are broken, their last good version is loaded instead. If that fails too, the
    /// errors of the current files are returned.
    fn load_corefile_from_disk(
        &mut self,
        template: Option<&Path>,
        finished: &Path,
        facts: &Facts,
    ) -> Result<ParsedCorefile, Report> {
        let read = |cx: &Context| match cx.attempt(open(template, finished, cx)) {
            Some(source) => parse_corefile(&source, cx),
            None => ParsedCorefile::default(),
        };
        let mut cx = Context::trusted(facts);
        let name_in = |snapshot: &Snapshot| match template {
            Some(template) if snapshot.text(template).is_some() => template.display().to_string(),
            _ => finished.display().to_string(),
        };
        let parsed = read(&cx);
        slips::refuse_new(&cx, self.earlier, |cx| drop(read(cx)));
        let name = name_in(&cx.snapshot.borrow());
        if let Some(cause) = self.versions.note(&name, &*cx.snapshot.borrow()) {
            cx.error(cause.into());
        }
        let mut outcome = self.attempt(&cx, |_| parsed);
        let mut error = None;
        if let Err(report) = outcome {
            error = Some(report.summary());
            cx = Context::replaying(facts, self.earlier.corefile.clone());
            outcome = self.attempt(&cx, read).map_err(|_| report);
        }
        self.corefile = cx.snapshot.take();
        self.sources.insert(0, SourceStatus { name, error });
        outcome
    }

    /// A key that cluster DNS imports is left to it for the names that go there. For server blocks,
    /// that is judged before any fragment that could take their zones, and for overrides after all.
    fn merge_fragments(
        &mut self,
        servers: Servers,
        fragments: &[FragmentInput],
        facts: &Facts,
    ) -> Merger {
        let (mut merger, coredns) = (Merger::new(servers, facts), CoreDns::read(facts));
        let [
            mut stubs,
            mut shared_servers,
            mut ours,
            mut shared_overrides,
        ] = [const { Vec::new() }; 4];
        for &input in fragments {
            match (input.fragment.kind, coredns.imports(input.fragment)) {
                (FragmentKind::StubDomains, _) => stubs.push(input),
                (FragmentKind::Servers, true) => shared_servers.push(input),
                (FragmentKind::Override, true) => shared_overrides.push(input),
                _ => ours.push(input),
            }
        }
        for input in stubs {
            self.merge(input, &mut merger, facts);
        }
        let mut left_zones = Vec::new();
        for input in shared_servers {
            let zones = coredns.zones_of(input.fragment);
            if merger.sends_to_cluster_dns(&zones) {
                self.leave_to_cluster_dns(input.fragment);
                left_zones.extend(zones.0);
            } else {
                self.merge(input, &mut merger, facts);
            }
        }
        self.rearrange(facts, |cx| merger.reserve_for_cluster_dns(&left_zones, cx));
        for input in ours {
            match coredns.overruled_hosts(input.fragment) {
                Some(names) if merger.sends_to_cluster_dns(&names) => {
                    self.leave_to_cluster_dns(input.fragment)
                }
                _ => _ = self.merge(input, &mut merger, facts),
            }
        }
        if !shared_overrides.is_empty() {
            self.merge_shared_overrides(&shared_overrides, &mut merger, facts);
        }
        merger
    }

    fn merge_shared_overrides(
        &mut self,
        overrides: &[FragmentInput],
        merger: &mut Merger,
        facts: &Facts,
    ) {
        let Some(spared) = self.rearrange(facts, |cx| merger.spare_cluster_dns(cx)) else {
            for input in overrides {
                self.leave_to_cluster_dns(input.fragment);
            }
            return;
        };
        for &input in overrides {
            if self.merge(input, merger, facts) && !spared.is_empty() {
                self.warnings.left_to_cluster_dns.push(LeftToClusterDns {
                    source: input.fragment.name.clone(),
                    only_for: Some(spared.iter().map(Zone::to_string).collect()),
                });
            }
        }
        self.rearrange(facts, |cx| merger.prevent_second_rewrites(cx));
    }

    /// Returns whether some version of the fragment applies.
    fn merge(&mut self, input: FragmentInput, merger: &mut Merger, facts: &Facts) -> bool {
        let add = match input.fragment.kind {
            // These have been loaded already.
            FragmentKind::Corefile | FragmentKind::UpstreamNameservers => return false,
            FragmentKind::StubDomains => Merger::add_stub_domains,
            FragmentKind::Servers => Merger::add_servers,
            FragmentKind::Override => Merger::add_override,
            FragmentKind::Hosts => Merger::add_hosts,
            FragmentKind::Import | FragmentKind::ExcessImport => Merger::add_import,
        };
        let added = self.load_fragment(input, facts, |source, cx| add(merger, source, cx));
        added.is_some()
    }

    /// Its text is not read, so it cannot be broken. Nor does it become the last good one, so it
    /// has its trial if it comes to apply here.
    fn leave_to_cluster_dns(&mut self, Fragment { name, text, .. }: &Fragment) {
        self.versions.note(name, text);
        self.provenance.note(name, text);
        self.sources.push(SourceStatus {
            name: name.clone(),
            error: None,
        });
        self.warnings.left_to_cluster_dns.push(LeftToClusterDns {
            source: name.clone(),
            only_for: None,
        });
    }

    /// Changes the blocks on behalf of no one source. So a limit that prevents it is only a warning.
    fn rearrange<T>(&mut self, facts: &Facts, change: impl FnOnce(&Context) -> T) -> T {
        let cx = Context::trusted(facts);
        let value = change(&cx);
        if let Err(report) = self.attempt(&cx, |_| ()) {
            let cause = report.summary();
            let warning = format!("cannot keep apart the names that go to cluster DNS: {cause}");
            self.warnings.warn(warning.into());
        }
        value
    }

    /// Calls `read` on the fragment's current text, and if that fails, on its last good text.
    /// Returns `None` if neither loads.
    fn load_fragment<T>(
        &mut self,
        input: FragmentInput,
        facts: &Facts,
        mut read: impl FnMut(&Arc<Source>, &Context) -> T,
    ) -> Option<T> {
        let Fragment { name, kind, text } = input.fragment;
        let last_good = self.earlier.good_fragments.get(name);
        let objection = self.versions.note(name, text);
        let mut try_text = |text: &String, is_last_good| -> Result<T, String> {
            let mut cx = if *kind == FragmentKind::Corefile {
                Context::trusted(facts)
            } else {
                Context::restricted(facts)
            };
            cx.is_last_good = is_last_good;
            cx.refuses_slips = !is_last_good;
            cx.written_for = input.written_for;
            let source = Source::new(name, text, "/");
            cx.charge(&source.span(0..0), memory::of_fragment(name, text));
            cx.charge_provenance(&source.span(0..0), memory::of_fragments_provenance(name));
            let outcome = self.attempt(&cx, |cx| read(&source, cx));
            let value = outcome.map_err(|report| report.summary())?;
            self.good_fragments.insert(name.clone(), text.clone());
            self.provenance.note(name, text);
            Ok(value)
        };
        let current = match input.error.or(objection.as_deref()) {
            Some(error) => Err(error.to_owned()),
            None => try_text(text, false),
        };
        let error = current.as_ref().err().cloned();
        let value = match current {
            Ok(value) => Some(value),
            Err(_) => last_good.and_then(|text| try_text(text, true).ok()),
        };
        self.sources.push(SourceStatus {
            name: name.clone(),
            error,
        });
        value
    }

    /// Reads one source, and keeps its warnings if it has no errors.
    fn attempt<T>(&mut self, cx: &Context, read: impl FnOnce(&Context) -> T) -> Result<T, Report> {
        let (value, warnings) = cx.finish(read(cx))?;
        self.warnings.take_warnings_of(warnings);
        let read = cx.hosts_files.take().into_iter();
        let files = read.filter_map(|(path, entries)| Some((path, entries?)));
        self.provenance.hosts_files.extend(files);
        Ok(value)
    }
}

/// The keys of the mounted ConfigMap, and then the fragments from the API.
fn in_merge_order<'a>(mounted: &'a [MountedKey], cluster: &'a Cluster) -> Vec<FragmentInput<'a>> {
    let mut inputs = Vec::new();
    for MountedKey {
        fragment,
        read_error,
    } in mounted
    {
        let error = read_error.as_deref();
        inputs.push(FragmentInput {
            fragment,
            error,
            written_for: WrittenFor::ThisNode,
        });
    }
    for fragment in &cluster.fragments {
        let error = fragment.why_dropped();
        let written_for = match fragment.kind {
            FragmentKind::Corefile => WrittenFor::ThisNode,
            FragmentKind::Import | FragmentKind::ExcessImport => WrittenFor::EveryNode,
            _ => WrittenFor::ClusterDns,
        };
        inputs.push(FragmentInput {
            fragment,
            error,
            written_for,
        });
    }
    inputs
}

fn parse_corefile(source: &Arc<Source>, cx: &Context) -> ParsedCorefile {
    if let Some(line) = source
        .text
        .lines()
        .find(|line| line.starts_with("apiVersion:"))
    {
        cx.error(
            source
                .span_of(line)
                .problem("this is a Kubernetes manifest: give the text of its Corefile key"),
        );
        return ParsedCorefile::default();
    }
    let parsed = servers::parse(source, cx);
    addresses::check_count(parsed.iter().map(|server| &server.block).collect(), cx);
    if parsed.is_empty() && !cx.has_errors() {
        cx.error(source.span(0..0).problem("there is no server block"));
    }
    let mut servers = Servers::default();
    servers.add(parsed, cx);
    ParsedCorefile {
        servers,
        config: cx.process.take(),
    }
}

/// Reads the template, or else the finished Corefile. Either way imports start from the finished
/// file's directory, because that is where node-cache writes the filled-in template.
fn open(template: Option<&Path>, finished: &Path, cx: &Context) -> Parsed<Arc<Source>> {
    let directory = finished.parent().unwrap_or(Path::new(""));
    let mut failures = Vec::new();
    for path in template.into_iter().chain([finished]) {
        match cx.read_corefile(path) {
            Ok(text) if rendered::is_ours(&text) => failures.push(format!(
                "{} was written by dnsebpf: remove its first line to load it",
                path.display()
            )),
            Ok(text) => return Ok(Source::shared(path.display().to_string(), text, directory)),
            Err(error) => failures.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    Err(failures.join("; ").into())
}
