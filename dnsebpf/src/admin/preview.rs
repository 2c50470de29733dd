//! What serving would change, for `preview`.

use anyhow::{Context, Result};

use super::inspect;
use super::protocol::preview::{AskedDifference, ClientPreview, PreviewReply, Totals};
use crate::client::ClientId;
use crate::observe::Directory;
use crate::runtime::Instance;

pub fn report(instance: &Instance) -> Result<Vec<PreviewReply>> {
    let (preview, dataplane) = (instance.preview.get())
        .zip(instance.dataplane.as_deref())
        .context("this daemon serves, and only one with `--mode observe` has a preview")?;
    let (status, directory) = (inspect::full_status(instance), Directory::current());
    let tracked = dataplane.interfaces();
    let preview = preview.lock();
    let estimate_of = |client| preview.clients.get(&client).copied().unwrap_or_default();

    let mut replies = vec![PreviewReply::Totals(Totals {
        seconds: preview.started.elapsed().as_secs_f64(),
        estimate: preview.total,
        unobserved: dataplane.unobserved(),
        sampling: preview.sampling(),
    })];
    let pods = status.pods.into_iter().filter_map(|pod| {
        let interface = (status.base.interfaces.iter()).find(|it| it.name == pod.interface)?;
        let index = tracked.iter().find(|it| it.name == pod.interface)?.index;
        Some(ClientPreview {
            pod: pod.pod,
            interface: Some(pod.interface),
            addresses: interface.addresses.clone(),
            verdict: pod.verdict,
            bypassing_to: interface.bypassing_to,
            estimate: estimate_of(Some(index)),
        })
    });
    let is_host_hooked = status.host.is_some_and(|host| host.enabled);
    let host = status.host_verdict.filter(|_| is_host_hooked);
    let host = host.map(|verdict| ClientPreview {
        pod: None,
        interface: None,
        addresses: Vec::new(),
        verdict,
        bypassing_to: None,
        estimate: estimate_of(None),
    });
    replies.extend(pods.chain(host).map(PreviewReply::Client));
    replies.extend(preview.differences().map(|(difference, queries, asker)| {
        PreviewReply::Difference(AskedDifference {
            difference: difference.clone(),
            queries,
            last_asked_by: directory.label(ClientId::of(asker.interface, asker.source.ip())),
        })
    }));
    Ok(replies)
}
