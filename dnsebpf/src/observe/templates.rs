//! The `coredns_template_*` series.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::series::Series;
use crate::config::{Block, TemplateError};
use crate::metrics::{Labelled, counters};

/// The server, the template's zone, the view, and the query's class and type.
pub(crate) type Labels = [(&'static str, String); 5];

/// Whether the template could be expanded, and then its section and text.
type Failure = (bool, &'static str, String);

/// A series is made by the first query that needs it, and outlives a reload that keeps its template.
#[derive(Default)]
struct InUse {
    matches: HashMap<Labels, Series<5, Counter>>,
    failures: HashMap<(Labels, Failure), Series<7, Counter>>,
}

static IN_USE: LazyLock<Mutex<InUse>> = LazyLock::new(Mutex::default);

static MATCHES: LazyLock<Labelled<5, Counter>> = LazyLock::new(|| {
    counters(
        "coredns_template_matches",
        "Queries that a template matched",
    )
});
static EXPANSION_FAILURES: LazyLock<Labelled<7, Counter>> = LazyLock::new(|| {
    let help = "Templates that could not be expanded";
    counters("coredns_template_template_failures", help)
});
static RECORD_FAILURES: LazyLock<Labelled<7, Counter>> = LazyLock::new(|| {
    let help = "Templates that gave no valid record";
    counters("coredns_template_rr_failures", help)
});

pub(crate) fn count_match(labels: Labels) {
    let create = |labels: &Labels| Series::new(&MATCHES, labels.clone());
    let matches = &mut IN_USE.lock().matches;
    matches.entry(labels).or_insert_with_key(create).inc();
}

pub(crate) fn count_failure(
    labels: Labels,
    section: &'static str,
    text: &str,
    error: &TemplateError,
) {
    let (was_expanded, family) = match error {
        TemplateError::Expansion(_) => (false, &EXPANSION_FAILURES),
        TemplateError::Record { .. } => (true, &RECORD_FAILURES),
    };
    let key = (labels.clone(), (was_expanded, section, text.to_owned()));
    let create = || {
        let [server, zone, view, class, record_type] = labels;
        let (section, text) = (("section", section.into()), ("template", text.into()));
        Series::new(
            family,
            [server, zone, view, class, record_type, section, text],
        )
    };
    IN_USE
        .lock()
        .failures
        .entry(key)
        .or_insert_with(create)
        .inc();
}

/// Removes the series of every template but those of these blocks, each with its `server` label.
pub(crate) fn keep_only<'a>(blocks: impl Iterator<Item = (&'a str, &'a Block)>) {
    let InUse { matches, failures } = &mut *IN_USE.lock();
    if matches.is_empty() {
        return;
    }
    let (mut seen, mut zones, mut texts) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (server, block) in
        blocks.filter(|(server, block)| seen.insert((*server, block.fingerprint)))
    {
        for template in &block.template {
            zones.extend(
                template
                    .zones
                    .0
                    .iter()
                    .map(|zone| (server, zone.to_string())),
            );
            let records = [&template.answer, &template.authority, &template.additional];
            texts.extend(records.into_iter().flatten().map(|record| &record.text));
        }
    }
    let is_served =
        |[(_, server), (_, zone), ..]: &Labels| zones.contains(&(server.as_str(), zone.clone()));
    matches.retain(|labels, _| is_served(labels));
    failures.retain(|(labels, (_, _, text)), _| is_served(labels) && texts.contains(text));
}
