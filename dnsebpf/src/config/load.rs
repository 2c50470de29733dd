//! One pass over every source. A broken one is replaced by its last good version, or left out.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::context::{Context, Facts, Snapshot};
use super::inputs::Inputs;
use super::merge::Merger;
use super::pattern_budget::PatternBudget;
use super::report::{Parsed, Report, Source};
use super::saved::Saved;
use super::servers::{self, Server};
use super::{
    Config, CorefileSource, Fragment, FragmentKind, Settings, SourceStatus, addresses, built_in,
    kube_dns, rendered,
};

/// The Corefile's blocks, and its directives that concern the whole process.
type Base = (Vec<Server>, Config);

pub(super) struct Load<'a> {
    earlier: &'a Saved,
    pub warnings: Report,
    pub sources: Vec<SourceStatus>,
    pub corefile: Snapshot,
    pub good_fragments: BTreeMap<String, String>,
    /// node-cache's template with its variables filled in, if one is in use.
    pub rendered: Option<String>,
}

impl<'a> Load<'a> {
    pub fn new(earlier: &'a Saved) -> Self {
        Self {
            earlier,
            warnings: Report::default(),
            sources: Vec::new(),
            corefile: Snapshot::default(),
            good_fragments: BTreeMap::new(),
            rendered: None,
        }
    }

    /// `given` stands in for the Corefile that `settings` names.
    pub fn run(
        &mut self,
        settings: &Settings,
        inputs: &Inputs,
        given: Option<Arc<Source>>,
    ) -> Result<Config, Report> {
        let cluster = &self.earlier.cluster;
        let mounted = settings
            .kube_dns_dir
            .iter()
            .flat_map(|directory| kube_dns::mounted(directory, inputs));
        let mounted: Vec<_> = mounted.collect();
        let mounted = mounted
            .iter()
            .map(|(fragment, error)| (fragment, error.as_deref()));
        let fragments: Vec<_> = mounted
            .chain(
                cluster
                    .fragments
                    .iter()
                    .map(|fragment| (fragment, fragment.why_dropped())),
            )
            .collect();
        let of_kind = |kind| {
            fragments
                .iter()
                .copied()
                .filter(move |(fragment, _)| fragment.kind == kind)
        };

        let mut facts = Facts {
            settings,
            inputs,
            cluster,
            custom_upstreams: Vec::new(),
            patterns: PatternBudget::default(),
        };
        for (fragment, unreadable) in of_kind(FragmentKind::UpstreamNameservers) {
            let upstreams =
                self.fragment(fragment, unreadable, &facts, kube_dns::upstream_nameservers);
            if facts.custom_upstreams.is_empty() {
                facts.custom_upstreams = upstreams.unwrap_or_default();
            }
        }

        let from_api = of_kind(FragmentKind::Corefile)
            .next()
            .map(|(fragment, _)| fragment);
        let (servers, mut config) = match given {
            Some(source) => self.attempt(&Context::trusted(&facts), |cx| base(&source, cx))?,
            None => self.base(from_api, &facts)?,
        };

        let mut merger = Merger::new(servers);
        for &(fragment, unreadable) in &fragments {
            let add = match fragment.kind {
                FragmentKind::Corefile | FragmentKind::UpstreamNameservers => continue,
                FragmentKind::StubDomains => Merger::add_stub_domains,
                FragmentKind::Servers => Merger::add_servers,
                FragmentKind::Override => Merger::add_override,
                FragmentKind::Hosts => Merger::add_hosts,
                FragmentKind::Import | FragmentKind::ExcessImport => Merger::add_import,
            };
            self.fragment(fragment, unreadable, &facts, |source, cx| {
                add(&mut merger, source, cx)
            });
        }
        if let CorefileSource::NodeCache { template, .. } = &settings.corefile {
            let template = self.corefile.text(template);
            self.rendered = template.map(|text| rendered::text(text, &merger.stub_domains, &facts));
        }
        config.blocks = merger.finish();

        let (addresses, host_resolvers) = self.attempt(&Context::trusted(&facts), |cx| {
            addresses::decide(&config.blocks, cx)
        })?;
        config.addresses = addresses;
        config.cluster_dns_pods = built_in::cluster_dns_pods(&facts, host_resolvers).into();
        settings
            .metrics_address
            .inspect(|address| address.add_to(&mut config.metrics));
        settings
            .health_address
            .inspect(|address| address.add_to(&mut config.health));
        Ok(config)
    }

    fn base(&mut self, from_api: Option<&Fragment>, facts: &Facts) -> Result<Base, Report> {
        let (template, finished) = match &facts.settings.corefile {
            CorefileSource::File(path) => (None, path),
            CorefileSource::NodeCache { template, conf } => (Some(template.as_path()), conf),
            CorefileSource::BuiltIn => {
                return match from_api
                    .and_then(|fragment| self.fragment(fragment, None, facts, base))
                {
                    Some(base) => Ok(base),
                    None => self.attempt(&Context::trusted(facts), |cx| {
                        base(&built_in::corefile(facts), cx)
                    }),
                };
            }
        };
        if let Some(Fragment { name, .. }) = from_api {
            self.warnings
                .warn(format!("{name} has no effect: the command line names a Corefile").into());
        }
        let read = |cx: &Context| {
            cx.attempt(open(template, finished, cx))
                .map(|source| base(&source, cx))
                .unwrap_or_default()
        };
        let mut cx = Context::trusted(facts);
        let mut outcome = self.attempt(&cx, read);
        let error = outcome.as_ref().err().map(Report::summary);
        if let Err(report) = outcome {
            cx = Context::replaying(facts, self.earlier.corefile.clone());
            outcome = self.attempt(&cx, read).map_err(|_| report);
        }
        self.corefile = cx.snapshot.take();
        let path = template
            .filter(|template| self.corefile.text(template).is_some())
            .unwrap_or(finished);
        self.sources.insert(
            0,
            SourceStatus {
                name: path.display().to_string(),
                error,
            },
        );
        outcome
    }

    fn fragment<T>(
        &mut self,
        fragment: &Fragment,
        unreadable: Option<&str>,
        facts: &Facts,
        mut read: impl FnMut(&Arc<Source>, &Context) -> T,
    ) -> Option<T> {
        let Fragment { name, kind, text } = fragment;
        let last_good = self.earlier.good_fragments.get(name);
        let mut try_text = |text: &String, is_last_good| -> Result<T, String> {
            let mut cx = if *kind == FragmentKind::Corefile {
                Context::trusted(facts)
            } else {
                Context::restricted(facts)
            };
            cx.is_last_good = is_last_good;
            let value = self
                .attempt(&cx, |cx| read(&Source::new(name, text, "/"), cx))
                .map_err(|report| report.summary())?;
            self.good_fragments.insert(name.clone(), text.clone());
            Ok(value)
        };
        let (value, error) =
            match unreadable.map_or_else(|| try_text(text, false), |error| Err(error.into())) {
                Ok(value) => (Some(value), None),
                Err(error) => (
                    last_good.and_then(|text| try_text(text, true).ok()),
                    Some(error),
                ),
            };
        self.sources.push(SourceStatus {
            name: name.clone(),
            error,
        });
        value
    }

    fn attempt<T>(&mut self, cx: &Context, read: impl FnOnce(&Context) -> T) -> Result<T, Report> {
        let (value, warnings) = cx.finish(read(cx))?;
        self.warnings.take_warnings_of(warnings);
        Ok(value)
    }
}

fn base(source: &Arc<Source>, cx: &Context) -> Base {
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
        return Base::default();
    }
    let servers = servers::parse(source, cx);
    servers::check_overlaps(&[], &servers, cx);
    addresses::check_count(servers.iter().map(|server| &server.block).collect(), cx);
    if servers.is_empty() && !cx.has_errors() {
        cx.error(source.span(0..0).problem("there is no server block"));
    }
    (servers, cx.process.take())
}

/// node-cache writes its template to the finished path, so imports start from there.
fn open(template: Option<&Path>, finished: &Path, cx: &Context) -> Parsed<Arc<Source>> {
    let directory = finished.parent().unwrap_or(Path::new(""));
    let mut failures = Vec::new();
    for path in template.into_iter().chain([finished]) {
        match cx.read_corefile(path) {
            Ok(text) if rendered::is_ours(&text) => failures.push(format!(
                "{} was written by dnsebpf: remove its first line to load it",
                path.display()
            )),
            Ok(text) => return Ok(Source::new(path.display().to_string(), &text, directory)),
            Err(error) => failures.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    Err(failures.join("; ").into())
}
