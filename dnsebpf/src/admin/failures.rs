//! Reads the history of failures, one pod at a time.

use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::client_filter::ClientFilter;
use super::name_filter::parse_name;
use super::protocol::failures::{Coverage, FailureGroup, FailuresReply, FailuresRequest, Since};
use super::replies::Replies;
use crate::client::ClientId;
use crate::dataplane::{Mode, PodRole};
use crate::observe::cause::{Cause, Fault};
use crate::observe::history::{self, ClientLog, Millis, Owner, Row};
use crate::runtime::Instance;
use crate::wire::Name;

pub async fn list(
    instance: &Instance,
    replies: &mut Replies,
    request: FailuresRequest,
) -> Result<()> {
    let zone = parse_name(request.name.as_deref())?;
    let filter = ClientFilter::new(request.pod, request.namespace);
    let since = match request.since {
        Since::Ago(duration) => {
            history::now().saturating_sub(duration.as_millis().try_into().unwrap_or(Millis::MAX))
        }
        Since::Time(seconds) => (seconds * 1e3).round() as Millis,
    };
    let (owners, dropped) = {
        let history = history::lock();
        let logs = history.logs().iter();
        let chosen = logs.filter(|(_, it)| filter.matches(it.identity.as_deref(), Some(it.source)));
        let owners = Vec::from_iter(chosen.map(|(owner, _)| owner.clone()));
        (owners, history.dropped_since(since))
    };
    let started = instance.started.duration_since(UNIX_EPOCH);
    let lost = instance.dataplane.as_ref().map(|it| it.events_lost());
    let coverage = Coverage {
        since: seconds(since),
        begins: seconds(started.unwrap_or_default().as_millis() as Millis),
        dropped: dropped.map_or(0, |it| it.span.count),
        dropped_until: dropped.map(|it| seconds(it.span.last)),
        lost_kernel_hits: lost.unwrap_or(0).into(),
        unserved_pods: unserved_pods(instance, &filter),
        knows_selection: !owners.is_empty() || filter.is_present(),
    };
    replies.send([FailuresReply::History(coverage)]).await?;
    for owner in owners {
        let log = history::lock().logs().get(&owner).cloned();
        let groups = log.map(|log| groups(&owner, log, since, &zone));
        let groups = groups.into_iter().flatten();
        replies.send(groups.map(FailuresReply::Failure)).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

fn unserved_pods(instance: &Instance, filter: &ClientFilter) -> usize {
    let interfaces = instance.dataplane.iter().flat_map(|it| it.interfaces());
    let chosen = interfaces.filter(|it| it.is_pod && filter.admits(ClientId::Interface(it.index)));
    let only_observes = instance.mode() == Mode::Observe;
    let unserved = chosen
        .filter(|it| only_observes || it.not_hooked.is_some() || it.role == PodRole::LeftToCni);
    unserved.count()
}

fn groups(owner: &Owner, log: ClientLog, since: Millis, zone: &Name) -> Vec<FailureGroup> {
    let label = log.identity.as_ref().and_then(|known| known.label());
    let pod = label.unwrap_or_else(|| log.source.to_string());
    let namespace = match owner {
        Owner::Pod(pod) => Some(pod.namespace().to_owned()),
        Owner::Unnamed(_) => None,
    };
    let describe = |((name, fault), row): ((Name, Fault), Row)| {
        let stretch = row.timeline.since(since)?;
        let is_cached = fault.cause == Cause::Cache && fault.trouble.is_failure();
        Some(FailureGroup {
            pod: pod.clone(),
            namespace: namespace.clone(),
            name: name.to_string(),
            types: row.types.names().map(String::from).collect(),
            kind: fault.trouble,
            rcode: fault.rcode_name().filter(|_| !fault.is_handed_back),
            handed_back: fault.is_handed_back,
            cause: fault.to_string(),
            cached: is_cached,
            count: stretch.span.count,
            approximate: stretch.is_approximate,
            first: seconds(stretch.span.first),
            last: seconds(stretch.span.last),
            slowest_us: stretch.span.slowest.as_micros() as u64,
        })
    };
    let rows = log.into_rows(since, |name| may_hold(name, zone));
    rows.filter_map(describe).collect()
}

/// Whether a row is for names in `zone`, or for a parent that they may have been folded under.
fn may_hold(row: &Name, zone: &Name) -> bool {
    let parent = row.as_wire().strip_prefix(b"\x01*");
    row.is_within(zone) || zone.suffixes().any(|suffix| Some(suffix) == parent)
}

fn seconds(time: Millis) -> f64 {
    time as f64 / 1e3
}
