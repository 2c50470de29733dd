//! What a daemon's Pod says about running a tool in it.

use std::cmp::Ordering;

use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

const PROGRAM: &str = "dnsebpf";

#[derive(Clone, Debug)]
pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    pub container: String,
    pub program: String,
    /// From its arguments.
    pub run_dir: Option<String>,
    /// Why nothing can be run in it.
    pub obstacle: Option<String>,
    is_terminating: bool,
    created: Option<Time>,
}

impl DaemonPod {
    /// Both pods of a rollout reach the one socket, and the newer has the newer program.
    pub(super) fn best_first(&self, other: &Self) -> Ordering {
        (self.is_terminating, &other.created).cmp(&(other.is_terminating, &self.created))
    }
}

pub(super) fn running(pods: Vec<DaemonPod>) -> Result<Vec<DaemonPod>, String> {
    let (running, others): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|it| it.obstacle.is_none());
    let reason = |pod: DaemonPod| {
        Some(format!(
            "the pod {} is not running: {}",
            pod.name, pod.obstacle?
        ))
    };
    match others.into_iter().find_map(reason) {
        Some(reason) if running.is_empty() => Err(reason),
        _ => Ok(running),
    }
}

/// With its node, if it has one.
pub(super) fn daemon_pod(pod: Pod) -> Option<(String, DaemonPod)> {
    let spec = pod.spec.as_ref()?;
    let container = spec.containers.iter().min_by_key(|container| {
        let image = container.image.as_deref().unwrap_or_default();
        let name = container.name.as_str();
        (
            name != PROGRAM,
            name != "node-cache",
            !image.contains(PROGRAM),
        )
    })?;
    let command = container.command.iter().flatten().next();
    let program = command.filter(|path| path.ends_with(&format!("/{PROGRAM}")));
    let daemon = DaemonPod {
        namespace: pod.namespace()?,
        name: pod.name_any(),
        container: container.name.clone(),
        program: program.map_or(PROGRAM, String::as_str).to_owned(),
        run_dir: run_dir(container),
        obstacle: obstacle(&pod, &container.name),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        created: pod.creation_timestamp(),
    };
    Some((spec.node_name.clone()?, daemon))
}

fn obstacle(pod: &Pod, container: &str) -> Option<String> {
    let status = pod.status.clone().unwrap_or_default();
    let mut containers = status.container_statuses.into_iter().flatten();
    let state = containers
        .find(|it| it.name == container)
        .and_then(|it| it.state);
    let Some(state) = state else {
        return status
            .reason
            .or(status.phase)
            .filter(|phase| phase != "Running");
    };
    let waiting = state.waiting.and_then(|waiting| waiting.reason);
    let reason = waiting.or(state.terminated.and_then(|terminated| terminated.reason));
    (state.running.is_none()).then(|| reason.unwrap_or("no reason is given".to_owned()))
}

/// The last `--run-dir`, with `$(VARIABLE)` replaced as kubelet replaces it.
fn run_dir(container: &Container) -> Option<String> {
    let mut words = container.command.iter().chain(&container.args).flatten();
    let mut found = None;
    while let Some(word) = words.next() {
        match word.trim_start_matches('-').strip_prefix("run-dir") {
            Some("") => found = words.next().cloned(),
            Some(rest) if rest.starts_with('=') => found = Some(rest[1..].to_owned()),
            _ => {}
        }
    }
    let variables = container.env.iter().flatten();
    Some(
        variables.fold(found?, |text, variable| match &variable.value {
            Some(value) => text.replace(&format!("$({})", variable.name), value),
            None => text,
        }),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(containers: Value, status: Value) -> DaemonPod {
        let pod = json!({
            "metadata": {"name": "p", "namespace": "n"},
            "spec": {"nodeName": "a", "containers": containers},
            "status": status,
        });
        daemon_pod(serde_json::from_value(pod).unwrap()).unwrap().1
    }

    #[test]
    fn the_container_and_its_run_dir_are_found_beside_a_sidecar() {
        let containers = json!([
            {"name": "sidecar", "args": ["--run-dir=/other"]},
            {
                "name": "cache", "image": "corp.test/dnsebpf:1", "command": ["/bin/dnsebpf"],
                "args": ["run", "--run-dir=/a", "--run-dir", "$(BASE)/b"],
                "env": [{"name": "BASE", "value": "/run"}],
            },
        ]);
        let pod = read(containers, json!({"phase": "Running"}));
        assert_eq!((&*pod.container, &*pod.program), ("cache", "/bin/dnsebpf"));
        assert_eq!(
            (pod.run_dir.as_deref(), pod.obstacle),
            (Some("/run/b"), None)
        );
    }

    #[test]
    fn a_container_that_does_not_run_is_the_cause_only_if_no_other_runs() {
        let with = |state: Value| {
            let status = json!({"name": PROGRAM, "state": state});
            read(
                json!([{"name": PROGRAM}]),
                json!({"containerStatuses": [status]}),
            )
        };
        let crashed = with(json!({"waiting": {"reason": "CrashLoopBackOff"}}));
        let both = vec![crashed.clone(), with(json!({"running": {}}))];
        assert_eq!(running(both).unwrap().len(), 1);
        let cause = running(vec![crashed]).unwrap_err();
        assert_eq!(cause, "the pod p is not running: CrashLoopBackOff");
    }
}
